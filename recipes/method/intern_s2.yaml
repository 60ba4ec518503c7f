# @package _global_
# Intern-S2 (arXiv 2608.13505): shorter answers where a task is mastered, and no tokens on which the engines disagree.
# The report also trains asynchronously, as `trainer.v1.trainer_mode=colocate_async` does.
example: selective
agentic:
  advantage: [{name: grpo, leave_one_out: true}, {name: intern_s2}]
  loss: {name: kpop}

claim:
  says: Favouring short successes gives shorter episodes, at the same accuracy.
  tasks: selective
  baseline: intern_s2
  measure: turns
  direction: lower
  baseline_overrides: [agentic.advantage.intern_s2.floor=1]
