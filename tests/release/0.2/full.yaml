# The run that is resumed. It has forks, a trained model, a skill bank, stored episodes and an adaptive KL coefficient.
defaults: [game, {method: oprl}, _self_]
algorithm:
  use_kl_in_reward: true
  kl_ctrl: {type: adaptive, kl_coef: 0.01, horizon: 20}
agentic:
  strategy: {name: branches}
  signals: [{name: oprl, model: {lr: 0.01}}]
  guides:
    - {name: diary}
    - {name: slea_rl, skills_file: skills.json, embedder: null}
