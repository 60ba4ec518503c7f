# Meow-Tea-Taro (arXiv 2510.01132): PPO with a critic on TextWorld games of 2 rooms, 3 objects and 4 steps, which pay at
# the end. The settings are those of the authors' ALFWorld script, but that has batches of 256, and starts the actor and
# the critic from a fine-tuned model. It needs: pip install "verl-agentic[textworld]"
defaults: [textworld, _self_]

actor_rollout_ref:
  actor: {optim: {lr: 1e-6}}
  rollout: {n: 1, temperature: 0.7}
critic: {optim: {lr: 1e-5}}
data: {train_batch_size: 16, max_response_length: 3072}
agentic:
  tools: [{name: textworld, generate: custom --world-size 2 --nb-objects 3 --quest-length 4, reward: final}]
  advantage: {name: gae, gamma: 1}
  loss: {name: ppo_clip}
  max_turns: 16
