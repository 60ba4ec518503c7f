# @package _global_
# Filtered behaviour cloning, the update of BPO (arXiv 2508.03018) and PAE: imitate the episodes that succeeded.
agentic:
  selectors: [{name: filtered_bc}]
  advantage: {name: zero}
  loss: {name: sft}

claim:
  says: Imitating only its own successes gives an agent more success than GRPO, when rewards are sparse.
  tasks: corridor
  baseline: grpo
  measure: accuracy
  direction: higher
