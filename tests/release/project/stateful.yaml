# For each bundled plugin with state, the overrides of game.yaml under which two steps give it some.
astar_po: [method=astar_po]
bapo: [method=bapo]
bepa: [method=bepa]
bopo:
  - method=bopo
  - "agentic.agent={name: bopo, small_model: model, large_model: model, large_pattern: '[A-Z]'}"
hila: [method=hila, agentic.agent.expert=model]
inspo: [method=inspo, agentic.guides.0.teacher=model]
mgpo: ["agentic.selectors=[{name: mgpo}]"]
pvpo: [method=pvpo]
replay_arpo: [method=replay_arpo]
seagent: [method=seagent, agentic.signals.0.judge=model, agentic.signals.0.max_tokens=2]
skillgraph:
  - "agentic.guides=[{name: skillgraph, skills_file: skills.json, teacher: model, embedder: null}]"
skillrl:
  - "agentic.guides=[{name: skillrl, skills_file: skills.json, teacher: model, embedder: null, max_tokens: 8}]"
slea_rl:
  - "agentic.guides=[{name: slea_rl, embedder: null, retrieval_mode: clustered, warmup_steps: 0, min_library_size: 1}]"
slim:
  - "agentic.guides=[{name: slim, skills_file: skills.json, teacher: model, embedder: null, max_tokens: 8}]"
  - agentic.guides.0.audit_every=1
streak_variance: [method=streak_variance]
tool_r1: ["agentic.strategy={name: tool_r1}", "agentic.selectors=[{name: tool_r1, group_size: 4}]"]
trace: [method=trace]
