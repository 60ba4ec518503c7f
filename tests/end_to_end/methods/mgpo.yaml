both: ["agentic.plugins=[{here}/../toy.py,{here}/scripted_sides.py]", "agentic.rewards=[{name: any_problem}]", agentic.max_turns=2]
with: [agentic.agent.instruction=Write.]
