# The tiny model cannot write a call, so a script probes.
both: ["agentic.plugins=[{here}/../toy.py, {here}/guarding.py]", actor_rollout_ref.rollout.n=4]
with: ["agentic.rewards=[high_digit, {name: toy_prore, model: {model}, max_tokens: 1, max_probe_turns: 1}]"]
