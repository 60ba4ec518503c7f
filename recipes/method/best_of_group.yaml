# @package _global_
# Each episode of a group has a persona, and only the best is credited. After Poppy.
example: demo
actor_rollout_ref:
  rollout:
    val_kwargs: {n: "${actor_rollout_ref.rollout.n}"}
agentic:
  strategy: {name: best_of_group}
  validation: {strategy: {name: best_of_group}}
  advantage: {name: best_of_group}
  loss: {name: ppo_clip}

claim:
  says: Personas that specialise succeed more often in two tries than GRPO.
  tasks: guesses
  baseline: grpo
  measure: pass_rate
  direction: higher
  overrides:
    - agentic.strategy.personas=['[first]','[second]']
    - agentic.validation.strategy.personas=['[first]','[second]']
