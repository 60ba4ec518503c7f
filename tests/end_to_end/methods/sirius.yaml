both: ["agentic.plugins=[{here}/../toy.py,{here}/roles.py]", agentic.rewards.0.name=checksum]
with: [agentic.strategy.max_tokens=4, data.max_prompt_length=1024]
without: [method=sirius, agentic.strategy.max_repairs=0, data.max_prompt_length=1024]
