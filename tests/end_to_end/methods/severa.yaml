with: ["agentic.guards.0.path={here}/guarding.py"]
