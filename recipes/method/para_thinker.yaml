# @package _global_
# Visual Para-Thinker++ (arXiv 2606.09290): a lead, parallel workers with an advantage of their own, and a summariser.
example: two_sums
agentic:
  max_turns: 6
  agent: {name: para_thinker}
  advantage: {name: para_thinker}
  loss: {name: ppo_clip, clip_high: 0.28, clip_c: null, agg: token-mean}

claim:
  says: The workers' own advantage gives more accuracy than the outcome alone.
  tasks: committee
  baseline: para_thinker
  measure: accuracy
  direction: higher
  baseline_overrides: [agentic.advantage.worker_weight=0]
