# @package _global_
# Agentic Proposing (arXiv 2602.03279): the policy is trained to write valid problems that a frozen solver finds hard.
# The recipe names the reward `mgpo`, with its judges and its solver.
example: write_problems
agentic:
  selectors: [{name: mgpo}]
  agent: {name: mgpo}
  advantage: {name: mgpo}
  loss: {name: mgpo}

claim:
  says: A solver that is trained on the proposer's problems is more accurate than one trained on other problems.
  untestable: its claim is about a second model, trained in a second run on the written problems.
