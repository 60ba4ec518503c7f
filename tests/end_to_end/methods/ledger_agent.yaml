with: ["agentic.guards.0.paths={coin: coin}", "agentic.guards.0.path={here}/guarding.py", "agentic.guards.0.rules={coin: is_known}"]
