# @package _global_
# UI-Copilot (arXiv 2604.13822): a line of history a turn, and a side model that recalls the rest.
# This is the paper's agent under GRPO. For its TIPO, see `verl-agentic plugins ui_copilot`.
example: chain
example_overrides: [agentic.agent.copilot=HuggingFaceTB/SmolLM2-360M-Instruct]
agentic:
  agent: {name: ui_copilot}
  advantage: {name: grpo}
  loss: {name: ppo_clip}

claim:
  says: A short history, with a copilot to recall the rest, does better on long tasks than the whole history.
  untestable: The arena's policy writes no reasoning or summaries, so there is nothing to recall.
