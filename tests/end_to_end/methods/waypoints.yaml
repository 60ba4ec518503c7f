both: ['data.train_files={here}/waypoints.jsonl']
