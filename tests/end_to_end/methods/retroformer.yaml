both: ["agentic.plugins=[{here}/../toy.py,{here}/scripted_sides.py]", agentic.rewards.0.name=heeded, agentic.max_turns=2, actor_rollout_ref.rollout.n=4]
with: ["agentic.agent.actor={model}", agentic.agent.success_threshold=2, agentic.agent.actor_max_tokens=2, agentic.agent.instruction=Advise.]
