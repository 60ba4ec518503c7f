# @package _global_
# SLEA-RL: each turn is shown lessons from earlier steps, and credit has GiGPO's two levels.
example: guided
agentic:
  guides: [{name: slea_rl}]
  validation: {guides: true}
  advantage: {name: slea_rl, missing_state: observation, outcome_includes_turns: false}
  loss: {name: ppo_clip}
