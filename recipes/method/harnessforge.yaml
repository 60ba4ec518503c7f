# @package _global_
# HarnessForge (arXiv 2606.01779): a designer improves the agent's settings, and the policy imitates its successes.
example_overrides: [agentic.searcher.designer=HuggingFaceTB/SmolLM2-360M-Instruct]
agentic:
  searcher: {name: harnessforge}
  advantage: {name: zero}
  loss: {name: sft}

claim:
  says: Improving the harness and the policy together gives more success than tuning the policy on its successes alone.
  tasks: corridor
  baseline: filtered_bc
  measure: accuracy
  direction: higher
  overrides: [agentic.searcher.designer=scripted/designer]
