# One of ScienceWorld's experiments, a variation for each seed. It needs Java, and: pip install "verl-agentic[scienceworld]"
defaults: [textworld, _self_]

data:
  train_files: ${beside:data/seeds_train.jsonl}
  val_files: ${beside:data/seeds_val.jsonl}
  max_response_length: 2048
agentic:
  system_prompt: You do an experiment. Each turn, give one command, as in <act>go to kitchen</act>.
  tools: [{name: scienceworld, game: find-living-thing, simplifications: easy}]
  max_turns: 12
