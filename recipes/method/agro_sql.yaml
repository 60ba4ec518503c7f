# @package _global_
# AGRO-SQL (arXiv 2512.23366), from its abstract: a cold start on varied demonstrations, then GRPO on query execution.
# Name them in agentic.phases.cold_start.demonstrations. The paper's factory of databases and questions is left out.
example: sql
example_overrides: ["agentic.phases.cold_start.demonstrations=${beside:../data/sql_train.jsonl}"]
actor_rollout_ref:
  rollout: {n: 10, temperature: 0.7}
agentic:
  phases:
    - {name: cold_start, demonstrations: [], diverse: 1024}
    - {name: rl}
  rewards: [{name: format, weight: 0}]
  shapers: [{name: format_gate}]
  advantage: {name: grpo}
  loss: {name: ppo_clip}

claim:
  says: A cold start on a few demonstrations, then GRPO, gives more success than GRPO alone.
  tasks: vault
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides:
    - agentic.phases.cold_start.demonstrations=scripted/demonstrations.jsonl
    - agentic.phases.cold_start.epochs=2
    - actor_rollout_ref.rollout.temperature=1
