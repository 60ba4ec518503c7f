# @package _global_
# Astra (arXiv 2606.06476): pays first for calling, then for what a call adds over answering directly.
example: selective
agentic:
  strategy: {name: astra}
  shapers: [{name: astra}]
  advantage: {name: grpo}
  loss: {name: ppo_clip}

claim:
  says: Paying for use, then for benefit, is more accurate than GRPO.
  tasks: selective
  baseline: grpo
  measure: accuracy
  direction: higher
