with: ["agentic.agent.model={model}", agentic.agent.reasons=false, agentic.agent.max_tokens=2]
