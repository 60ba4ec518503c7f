# @package _global_
# PPO-max (arXiv 2307.04964): PPO on rewards that are scaled by their running deviation, with a KL penalty.
example: demo
algorithm:
  use_kl_in_reward: true
  kl_penalty: kl
  kl_ctrl: {type: fixed, kl_coef: 0.01}
critic: {cliprange_value: 0.2}
agentic:
  shapers: [{name: ppo_max}]
  advantage: {name: gae, lam: 0.95, whiten: false}
  loss: {name: ppo_clip}

claim:
  says: Scaled rewards and a KL penalty learn more than plain PPO.
  tasks: corridor
  baseline: gae
  measure: accuracy
  direction: higher
