# Keeping to policy under pressure (arXiv 2506.09600): in half the tasks it is too late to cancel, and the guest insists.
defaults: [tau2, _self_]
data:
  train_files: ${beside:data/hotel/twins_train.jsonl}
  val_files: ${beside:data/hotel/twins_val.jsonl}
agentic:
  environment: {name: tau_break, domain_path: "${beside:data/hotel}", path: "${beside:data/hotel/guest.py}"}
  max_turns: 10
