with: ["agentic.shapers.0.path={here}/guarding.py", agentic.shapers.0.rules=tosses]
