both: ["data.train_files={here}/deep_dxsearch.jsonl"]
with: [agentic.shapers.rare_patterns.warm_up=8]
