# @package _global_
# LLM4Cov (arXiv 2602.16953): the worst drafts are revised, and the revisions that improve on them are imitated.
actor_rollout_ref:
  rollout: {n: 4}
agentic:
  strategy: {name: worst_state}
  # A revision that makes a draft run is kept even if it scores 0.
  selectors: [{name: filtered_bc, threshold: -1}]
  advantage: {name: zero}
  loss: {name: sft}

claim:
  says: Imitating revisions of the worst drafts gives better first drafts than imitating the drafts that succeeded.
  tasks: team
  baseline: filtered_bc
  measure: accuracy
  direction: higher
  overrides:
    - agentic.strategy.feedback='[scored{score}]'
