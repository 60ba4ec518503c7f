with: [agentic.agent.reward=score]
without: [method=para_thinker, agentic.agent.reward=score, agentic.advantage.worker_weight=0]
