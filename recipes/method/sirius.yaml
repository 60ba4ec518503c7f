# @package _global_
# SiriuS (arXiv 2502.04780): a workflow imitates its right episodes, and wrong ones that one role's new turn mended.
example: two_sums
agentic:
  max_turns: 14
  agent: {name: unitymas_o, workflow: final}
  strategy: {name: sirius}
  selectors: [{name: filtered_bc}]
  advantage: {name: zero}
  loss: {name: sft}

claim:
  says: Adding mended failures to a team's successes gives more success than its successes alone.
  tasks: team
  baseline: sirius
  measure: accuracy
  direction: higher
  overrides:
    - "agentic.agent.instructions={verifier: '[critic]'}"
    - agentic.strategy.critic=scripted/critic
  baseline_overrides:
    - agentic.strategy.max_repairs=0
