# @package _global_
# SEVerA (arXiv 2603.25111): a turn that breaks its contract is sampled again, and training makes that rarer.
example: refunds
example_overrides: ["agentic.guards.severa.path=${beside:../data/refunds.py}"]
agentic:
  guards: [{name: severa}]
  advantage: [{name: grpo}, {name: severa}]
  loss: {name: ppo_clip}

claim:
  says: Enforcing a contract on each turn, and training for it, gives a higher accuracy than unconstrained GRPO.
  tasks: desk
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides:
    - agentic.guards.severa.path=scripted/desk_rules.py
