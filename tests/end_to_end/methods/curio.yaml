both:
  - "agentic.environment={name: user, path: {here}/curio.py}"
  - data.train_files={here}/curio.jsonl
with:
  - agentic.signals.0.guesser={model}
  - agentic.advantage.1.weight=100  # A random model's beliefs hardly move.
