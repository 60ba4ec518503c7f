with: ["agentic.guards.0.allow=[{tool: coin}]", "agentic.guards.0.limits=[{tool: coin, max: 1}]"]
