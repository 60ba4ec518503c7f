# The tiny model cannot write a call, so a script probes.
both: ["agentic.plugins=[{here}/../toy.py, {here}/guarding.py]"]
with: ["agentic.rewards=[high_digit, {name: toy_prore, max_probe_turns: 1}]"]
