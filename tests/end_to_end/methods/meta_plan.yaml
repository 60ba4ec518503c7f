both: ["agentic.plugins=[{here}/../toy.py,{here}/scripted_sides.py]", agentic.rewards.0.name=heeded, agentic.max_turns=2]
with: ["agentic.agent.executor={model}", agentic.agent.runs=2, agentic.agent.actor_max_tokens=2, agentic.agent.instruction=Advise.]
