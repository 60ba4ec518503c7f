# For each bundled plugin with state, the overrides of game.yaml under which two steps give it some.
amc: [method=amc, actor_rollout_ref.rollout.val_kwargs.n=2]
astar_po: [method=astar_po]
bapo: [method=bapo]
bepa: [method=bepa]
bopo:
  - method=bopo
  - "agentic.agent={name: bopo, small_model: model, large_model: model, large_pattern: '[A-Z]'}"
cost_budget: [method=cost_budget, agentic.shapers.cost_budget.budget=0.1]
dream_env:
  - method=dream_env
  - "agentic.environment={name: dream_env, model: model, reasons: false, judges: false, max_tokens: 2}"
  - "agentic.selectors=[{name: dream_env, model: model, max_tokens: 2, synthetic_share: 0.5}]"
filtered_bc: [method=filtered_bc, agentic.selectors.filtered_bc.replay=2]
hila: [method=hila, agentic.agent.expert=model]
inspo: [method=inspo, agentic.guides.0.teacher=model]
mgpo: ["agentic.selectors=[{name: mgpo}]"]
ppo_max: ["agentic.shapers=[{name: ppo_max}]"]
pvpo: [method=pvpo]
rare_patterns: ["agentic.shapers=[{name: rare_patterns}]"]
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
# Searchers.
esopt: [method=esopt]
harnessforge:
  - method=harnessforge
  - "agentic.searcher={name: harnessforge, designer: model, max_tokens: 4, repairs: 0}"
mass:
  - method=mass
  - "agentic.searcher={name: mass, reflector: model, max_tokens: 4, selection_size: 2, rounds: 1}"
meta_ttl:
  - method=meta_ttl
  - "agentic.searcher={name: meta_ttl, reflector: model, max_tokens: 4, selection_size: 2}"
  - "agentic.validation.strategy={name: meta_ttl, coach: model, max_tokens: 4, attempts: 2}"
prompt_search:
  - method=prompt_search
  - "agentic.searcher={name: prompt_search, reflector: model, max_tokens: 4, selection_size: 2}"
tdad: [method=tdad, "agentic.searcher={name: tdad, reflector: model, max_tokens: 4}"]
