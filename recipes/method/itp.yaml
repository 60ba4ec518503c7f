# @package _global_
# Imagine-then-Plan (arXiv 2601.08955): the policy learns how far a world model should look ahead, at a price.
example: refunds
example_overrides: [agentic.agent.model=HuggingFaceTB/SmolLM2-360M-Instruct, agentic.agent.reasons=false]
agentic:
  agent: {name: itp}
  shapers: [{name: itp}]
  advantage: {name: grpo}
  loss: {name: ppo_clip}

claim:
  says: Learning when to look ahead with a world model gives more success than training an agent that only reacts.
  tasks: dreams
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides:
    - agentic.agent.model=scripted/world
    - agentic.agent.max_depth=2
