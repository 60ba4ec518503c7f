both: ["data.train_files={here}/stepagent.jsonl"]
without: [method=stepagent, agentic.loss.beta=0]
