with: ["agentic.agent.copilot={model}", agentic.agent.instruction=Note.]
