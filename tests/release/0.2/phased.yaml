# A supervised phase, and then RL.
defaults: [game, _self_]
agentic:
  phases:
    - {name: warm, demonstrations: shown.jsonl}
    - {name: rl, steps: 1}
