with: ["agentic.strategy.document={here}/waypoints.jsonl"]  # Any text will do.
