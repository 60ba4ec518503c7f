# Two trained models.
defaults: [game, _self_]
trainer: {total_training_steps: 1}
agentic:
  models: {second: {}}
  agent: {name: magrpo, roles: {first: "", second: ""}, num_turns: 1}
