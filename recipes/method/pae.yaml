# @package _global_
# PAE (arXiv 2412.13194): one frozen model proposes tasks, another judges them, and the successes are imitated.
example: chain
example_overrides:
  - agentic.selectors.pae.proposer=HuggingFaceTB/SmolLM2-360M-Instruct
  - agentic.selectors.pae.judge=HuggingFaceTB/SmolLM2-360M-Instruct
agentic:
  selectors: [{name: pae}, {name: filtered_bc, shortest: 0.2}]
  advantage: {name: zero}
  loss: {name: sft}

# The arena has 16 questions in all, so every proposal is a near copy of a test task, as every training task is.
claim:
  says: Training on proposed tasks alone, with a judge's rewards, raises accuracy under the real verifier.
  tasks: team
  baseline: untrained
  measure: accuracy
  direction: higher
  overrides:
    - agentic.selectors.pae.proposer=scripted/proposer
    - agentic.selectors.pae.judge=scripted/grader
    - agentic.selectors.pae.file_tasks=false
    - data.val_files=[]
