# @package _global_
# Agentic Monte Carlo: the weights stay as they are. Training fits a value, which steers 15 episodes of a held-out task.
example: demo
actor_rollout_ref:
  rollout:
    n: 3
    val_kwargs: {n: 15, temperature: 1.0, do_sample: true}
agentic:
  validation: {strategy: {name: amc}}
  loss: []

claim:
  says: Resampling by a learnt value finds a success more often than as many independent episodes.
  tasks: maze
  baseline: amc
  measure: pass_rate
  direction: higher
  overrides:
    - actor_rollout_ref.rollout.val_kwargs.n=6
    - agentic.validation.strategy.temperature=0.05
  baseline_overrides:
    - agentic.validation.strategy=flat
    - ~agentic.validation.strategy.temperature
