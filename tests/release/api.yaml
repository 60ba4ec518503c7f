# What the manual has shown. `python -m tests.release.pin` writes it; a change needs a changelog line.
advantage a2tgpo:
  eps: default 1e-06
  gamma: default 1.0
  norm_by_std: default true
  alpha: default 0.3
  beta: default 0.3
advantage appo:
  norm_by_std: default true
advantage astar_po:
  beta1: default 0.5
advantage at2po:
  node_value_mode: default "child_softmax"
  node_value_mode=child_softmax: choice
  node_adv_mode: default "node_value"
  node_adv_mode=node_value: choice
advantage axpo: {}
advantage best_of_group: {}
advantage bopo: {}
advantage comas:
  kl_coef: default 0.0
  eps: default 1e-08
advantage curio: {}
advantage eapo:
  strength: default 0.5
  correct_threshold: default 0.5
advantage explore_eapo:
  eps: default 1e-06
  missing_state: default "alone"
  missing_state=alone: choice
  missing_state=observation: choice
  norm_by_std: default true
advantage fate: {}
advantage flow_grpo:
  stats_over: default "turns"
  stats_over=turns: choice
  stats_over=episodes: choice
  eps: default 1e-06
  norm_by_std: default true
advantage g2po:
  eps: default 1e-06
  missing_state: default "alone"
  missing_state=alone: choice
  missing_state=observation: choice
  gamma: default 0.95
  mode: default "mean_std_norm"
  mode=mean_norm: choice
  mode=mean_std_norm: choice
  step_weight: default 1.0
  success_reward: default null
  invalid_penalty: default 0.1
advantage gae:
  gamma: default 1.0
  lam: default 1.0
  whiten: default true
advantage gagpo:
  eps: default 1e-06
  missing_state: default "alone"
  missing_state=alone: choice
  missing_state=observation: choice
  gamma: default 0.95
  lam: default 0.8
  normalize: default true
advantage gbpo:
  temperature: default 0.0001
  norm_by_std: default true
advantage gigpo:
  eps: default 1e-06
  missing_state: default "alone"
  missing_state=alone: choice
  missing_state=observation: choice
  gamma: default 0.95
  mode: default "mean_norm"
  mode=mean_norm: choice
  mode=mean_std_norm: choice
  step_weight: default 1.0
  episode_stats: default "turns"
  episode_stats=turns: choice
  episode_stats=episodes: choice
advantage grpo:
  norm_by_std: default true
  leave_one_out: default false
advantage hila: {}
advantage igpo:
  eps: default 1e-06
  gamma: default 1.0
  norm_by_std: default true
  norm_mode: default "separate"
  norm_mode=separate: choice
advantage iib_lpo:
  keep: default null
  top_k: default 10
advantage intern_s2: {}
advantage ipa:
  gamma: default 0.95
advantage iterresearch:
  gamma: default 0.995
advantage magrpo:
  discount: default 0.9
  advantage_mode: default "mean"
  advantage_mode=mean: choice
  advantage_mode=rloo: choice
  joint_mode: default "aligned"
  joint_mode=aligned: choice
  joint_mode=cross: choice
advantage mars2: {}
advantage matpo:
  eps: default 1e-06
  norm_by_std: default true
advantage mempo:
  norm_by_std: default true
  leave_one_out: default false
  memory_weight: default 1.0
  eps: default 1e-06
advantage mgpo: {}
advantage oprl:
  eps: default 1e-06
  estimator: default "rloo"
  estimator=rloo: choice
  estimator=grpo: choice
  mode: default "mean_norm"
  mode=mean_norm: choice
  mode=mean_std_norm: choice
  step_weight: default 1.0
  step_stats: default "first_turn"
  step_stats=first_turn: choice
  step_stats=all_turns: choice
advantage para_thinker: {}
advantage poad:
  gamma: default 0.95
  lam: default 0.95
  whiten: default true
advantage pvpo:
  refresh_every: default 500
advantage retroformer: {}
advantage sage: {}
advantage sampo:
  eps: default 1e-06
  missing_state: default "alone"
  missing_state=alone: choice
  missing_state=observation: choice
  gamma: default 0.95
  mode: default "mean_norm"
  mode=mean_norm: choice
  mode=mean_std_norm: choice
  step_weight: default 1.0
  outcome_includes_turns: default true
  invalid_penalty: default 0.1
advantage seagent: {}
advantage severa: {}
advantage slea_rl:
  eps: default 1e-06
  missing_state: default "alone"
  missing_state=alone: choice
  missing_state=observation: choice
  gamma: default 0.95
  mode: default "mean_norm"
  mode=mean_norm: choice
  mode=mean_std_norm: choice
  outcome_includes_turns: default true
  step_advantage_w: default 1.0
  enable_similarity: default false
  similarity_thresh: default 0.95
advantage steppo:
  gamma: default 0.99
  lam: default 1.0
advantage strategist: {}
advantage trace: {}
advantage tree_grpo:
  inter_tree: default true
advantage unitymas_o: {}
advantage verl.gae:
  gamma: default 1.0
  lam: default 1.0
advantage verl.gdpo:
  norm_by_std: default true
advantage verl.gpg: {}
advantage verl.grpo:
  norm_by_std: default true
advantage verl.grpo_passk:
  norm_by_std: default true
advantage verl.grpo_vectorized:
  norm_by_std: default true
advantage verl.opo: {}
advantage verl.reinforce_plus_plus:
  gamma: default 1.0
advantage verl.reinforce_plus_plus_baseline: {}
advantage verl.rloo: {}
advantage verl.rloo_vectorized: {}
advantage zero: {}
agent a2fm: {}
agent bopo:
  small_model: required
  large_model: required
  small_cost: default 0.1
  large_cost: default 1.0
  temperature: default 0.7
  instruction: optional
  large_pattern: default "(?i)\\blarge\\b"
  max_router_tokens: default 8
  max_chars: default 2000
agent comas:
  instructions: default {}
  agents: default []
  rounds: default 8
  num_evaluations: default 1
  horizon: default 2
  score_pattern: default "<score>\\s*([123])\\s*</score>"
agent da_grpo:
  instruction: optional
agent dynamic_plan: {}
agent dynamic_plan.mode:
  every: required
agent explore_eapo: {}
agent flow_grpo:
  frozen_model: required
  max_turns: default 3
  max_tokens: default 128
  instruction: optional
agent hila:
  inner: 'default {"name": "react"}'
  expert: required
  max_chars: default 1000
agent iterresearch:
  instruction: optional
agent itp:
  model: required
agent journey_steps: {}
agent magrpo:
  roles: optional
  num_turns: default 2
  separator: default "\n"
  feedback: optional
agent mass: {}
agent matpo:
  planner_prompt: optional
  worker_prompt: optional
  recap: default true
  tool_name: default "worker"
agent mempo:
  memory_tag: default "mem"
  force_tag: default true
agent meta_plan:
  executor: required
agent mgpo: {}
agent own_agent:
  path: default null
  function: default null
  command: default null
  stdin: default "question"
  stdin=question: choice
  stdin=json: choice
  policy_names: default []
  side_models: default {}
  timeout: default 600.0
  on_error: default "score"
  on_error=score: choice
  on_error=fail: choice
  concurrency: default 64
  host: default "127.0.0.1"
agent para_thinker: {}
agent react:
  max_images: default null
agent retroformer:
  actor: required
agent strategist:
  actor: required
agent tool_r1:
  max_function_calls: default 16
agent ui_copilot:
  copilot: required
agent unitymas_o:
  instructions: default {}
  workflow: default "final"
  workflow=code: choice
  workflow=search: choice
  workflow=final: choice
  max_turns: default 3
agent verl:
  path: default null
agent wma:
  model: required
bundled backends:
  cpu: choice
  fsdp: choice
  megatron: choice
bundled methods:
  a2fm: choice
  a2tgpo: choice
  actguide: choice
  aepo: choice
  agent_rlvr: choice
  agent_rlvr_dpo: choice
  agentwall: choice
  agro_sql: choice
  akbe: choice
  amc: choice
  appo: choice
  argen: choice
  arpo: choice
  astar_po: choice
  astra: choice
  at2po: choice
  axpo: choice
  bapo: choice
  bepa: choice
  best_of_group: choice
  bopo: choice
  call_penalty: choice
  comas: choice
  cost_budget: choice
  craft_gui: choice
  curio: choice
  da_grpo: choice
  dapo: choice
  deep_dxsearch: choice
  delay_ratio: choice
  dgpo: choice
  dr_grpo: choice
  dream_env: choice
  dupo: choice
  dynamic_plan: choice
  eapo: choice
  esopt: choice
  exo: choice
  explore_eapo: choice
  fate: choice
  filtered_bc: choice
  flow_grpo: choice
  g2po: choice
  gae: choice
  gagpo: choice
  gbpo: choice
  gigpo: choice
  grpo: choice
  grpo_tcr: choice
  harmony_guard: choice
  harnessforge: choice
  hila: choice
  hispo: choice
  igpo: choice
  iib_lpo: choice
  inforeasoner: choice
  inspo: choice
  intern_s2: choice
  ipa: choice
  iterresearch: choice
  itp: choice
  kpop: choice
  ledger_agent: choice
  mad_opd: choice
  magrpo: choice
  mars2: choice
  mass: choice
  matpo: choice
  mempo: choice
  meta_plan: choice
  meta_ttl: choice
  mgpo: choice
  novelty: choice
  oprl: choice
  pae: choice
  para_thinker: choice
  paw: choice
  poad: choice
  policy_guard: choice
  policy_rollout: choice
  ppo_max: choice
  pre_grpo: choice
  prompt_search: choice
  prore: choice
  prs_vspo: choice
  pvpo: choice
  rank_pairs: choice
  rebel: choice
  replay_arpo: choice
  retroformer: choice
  rloo: choice
  rots: choice
  sage: choice
  sampo: choice
  seagent: choice
  search_sapo: choice
  self_play_po: choice
  severa: choice
  sirius: choice
  skillgraph: choice
  skillrl: choice
  slea_rl: choice
  slim: choice
  spo: choice
  stepagent: choice
  steppo: choice
  strategist: choice
  streak_variance: choice
  tdad: choice
  tool_r1: choice
  trace: choice
  tree_grpo: choice
  ui_copilot: choice
  unitymas_o: choice
  waypoints: choice
  wma: choice
  worst_state: choice
bundled recipes:
  agents_sdk: choice
  better_prompt: choice
  chain: choice
  cluster/math_moe: choice
  cluster/math_python: choice
  cluster/search_qa: choice
  cluster/swe_gym: choice
  cluster/tau2_retail: choice
  code_calls: choice
  conversation: choice
  cost_of_pass: choice
  demo: choice
  diagnosis: choice
  eapo_arpo: choice
  guided: choice
  journey_bench: choice
  meow_tea_taro: choice
  miniwob: choice
  opponent_pool: choice
  orchestrate: choice
  own_agent: choice
  phone: choice
  planner_worker: choice
  plans: choice
  policy_gym: choice
  python: choice
  reasoning_gym: choice
  refunds: choice
  routing: choice
  scienceworld: choice
  screenshots: choice
  searchgym: choice
  selective: choice
  sql: choice
  tau2: choice
  tau_break: choice
  textarena: choice
  textworld: choice
  two_models: choice
  two_sums: choice
  vision: choice
  warm_start: choice
  workspace: choice
  write_problems: choice
command check:
  --plugin: choice
command compare:
  --seeds: choice
  --out: choice
  --metrics: choice
  --allow-changed-files: choice
command data:
  --prompt: choice
  --answer: choice
  --id: choice
  --no-prompt: choice
command doctor:
  --address: choice
command eval:
  --samples: choice
  --temperature: choice
  --split: choice
  --split=val: choice
  --split=train: choice
  --by: choice
  --json: choice
  --out: choice
  --base: choice
  --checkpoint: choice
  --endpoint: choice
  --model: choice
  --api-key-env: choice
  --api: choice
  --api=tokens: choice
  --api=chat: choice
command export-model:
  --out: choice
  --checkpoint: choice
  --dtype: choice
  --dtype=float32: choice
  --dtype=bfloat16: choice
  --allow-changed-files: choice
command export-sft:
  --out: choice
  --min-reward: choice
command gpu-check:
  --model: choice
  --vision-model: choice
  --only: choice
  --out: choice
command new:
  --out: choice
command plugins:
  --json: choice
command schema:
  --plugin: choice
command train:
  --allow-changed-files: choice
  --config-path: choice
  --config-name: choice
command validate:
  --yaml: choice
  --config-path: choice
  --config-name: choice
command verl-agentic:
  --version: choice
  --install-completion: choice
command view:
  --port: choice
  --out: choice
  --episodes-mb: choice
environment dream_env:
  model: required
environment gem:
  python: default null
  game: default null
environment journey:
  model: default null
  path: default null
  function: default "reply"
  procedure: required
environment policy_gym:
  path: default null
environment tau2:
  model: default null
  path: default null
  function: default "reply"
  domain_path: required
environment tau_break:
  model: default null
  path: default null
  function: default "reply"
  domain_path: required
environment textarena:
  python: default null
  game: default null
environment tools: {}
environment user:
  model: default null
  path: default null
  function: default "reply"
  inner: 'default {"name": "tools"}'
environment verifiers:
  python: default null
  taskset: required
guard agentwall:
  penalty: default 0.1
  resample: default false
  tries: default 4
  allow: default []
  limits: default []
  workspace: default "/workspace"
guard agentwall.allow: {}
guard agentwall.limits:
  arguments: default {}
  max: required
guard harmony_guard:
  penalty: default 0.1
  resample: default false
  tries: default 4
  model: required
guard ledger_agent:
  penalty: default 0.1
  resample: default false
  tries: default 4
  paths: required
guard policy_guard:
  penalty: default 0.1
  resample: default false
  tries: default 4
  model: required
guard severa:
  penalty: default 0.0
  resample: default false
  tries: default 4
  path: required
guide a2fm:
  text: optional
guide bapo:
  text: 'default "If you cannot find the answer, answer: I don''t know."'
guide inspo:
  instruction: optional
  teacher: required
  max_tokens: default 96
  population_size: default 7
  temperature: default 0.2
  window: default 5
  prune_every: default 5
  evolve_every: default 15
  n_candidates: default 6
  n_failures: default 4
  verify_size: default 200
  buffer_size: default 256
guide skillgraph:
  skills_file: default null
  type_column: default "task_type"
  embedder: 'default {"path": "sentence-transformers/all-MiniLM-L6-v2"}'
  max_tokens: default 64
  teacher: required
  seed_k: default 3
  depth: default 2
  max_skills: default 8
  reinforce: default 0.05
  decay: default 0.99
  min_weight: default 0.05
  min_uses: default 20
  retire_below: default 0.15
  merge_above: default 0.85
  update_every: default 5
  max_new_skills: default 3
  correct_threshold: default 1.0
guide skillrl:
  skills_file: default null
  type_column: default "task_type"
  embedder: 'default {"path": "sentence-transformers/all-MiniLM-L6-v2"}'
  max_tokens: default 64
  teacher: required
  retrieval_mode: default "template"
  retrieval_mode=template: choice
  retrieval_mode=embedding: choice
  top_k: default 6
  task_top_k: default null
  update_threshold: default 0.4
  max_new_skills: default 3
  update_every: default 5
guide slea_rl:
  skills_file: default null
  type_column: default "task_type"
  embedder: 'default {"path": "sentence-transformers/all-MiniLM-L6-v2"}'
  max_tokens: default 64
  teacher: default null
  retrieval_mode: default "similarity"
  retrieval_mode=similarity: choice
  retrieval_mode=clustered: choice
  retrieval_mode=score: choice
  top_k_golden: default 2
  top_k_warning: default 1
  golden_capacity: default 100
  warning_capacity: default 50
  warmup_steps: default 5
  min_library_size: default 10
  correct_threshold: default 0.5
guide slim:
  skills_file: default null
  type_column: default "task_type"
  embedder: 'default {"path": "sentence-transformers/all-MiniLM-L6-v2"}'
  max_tokens: default 64
  teacher: required
  top_k: default 3
  tau_embedding: default 0.45
  audit_every: default 5
  max_audit_skills: default 4
  ema_beta: default 0.9
  tau_keep: default 0.03
  tau_retire: default 0.001
  patience: default 3
  n_min: default 30
  tau_expand: default 0.4
  n_expand: default 20
  max_new_skills: default 2
  correct_threshold: default 1.0
hook register_plugins:
  call: plain
  register=: position 0, required
hook register_recipes:
  call: plain
  register=: position 0, required
loss a2tgpo:
  weight: default 1.0
  min_updates: default 4
  clip_low: default 0.2
  clip_high: default 0.2
  clip_c: default null
  agg: default "seq-mean-token-mean"
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss actguide:
  weight: default 1.0
  min_updates: default 1
  clip_low: default 0.2
  clip_high: default 0.2
  clip_c: default 3.0
  agg: default null
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
  shaping_gamma: default 0.0
loss aepo:
  weight: default 1.0
  min_updates: default 4
  clip_low: default 0.2
  clip_high: default 0.2
  clip_c: default 3.0
  agg: default null
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
  entropy_alpha: default 0.2
  balanced_clipping: default true
loss agent_rlvr:
  weight: default 1.0
  min_updates: default 1
  beta: default 0.1
  max_pairs: default 4
  success_threshold: default 1.0
loss akbe:
  weight: default 0.05
  min_updates: default 1
  correct_threshold: default 1.0
  agg: default null
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss appo:
  weight: default 1.0
  clip_low: default 0.2
  clip_high: default 0.28
  clip_c: default 3.0
  agg: default null
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
  future_clip: default 0.2
  clip_high_only: default true
  decay_rate: default 64.0
  future_weight: default 1.0
  safety_threshold: default 6.0
loss astar_po:
  weight: default 1.0
  min_updates: default 1
  beta2: default 0.001
loss at2po:
  weight: default 1.0
  min_updates: default 4
  clip_low: default 0.003
  clip_high: default 0.004
  clip_c: default null
  agg: default "seq-mean-token-mean"
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss delay_ratio: {}
loss exo:
  weight: default 1.0
  beta_pi: default 0.5
  beta_r: default 0.5
  mode: default "rw"
  mode=rw: choice
loss fate: {}
loss gagpo:
  weight: default 1.0
  min_updates: default 4
  clip_low: default 0.2
  clip_high: default 0.2
  clip_c: default null
  agg: default "seq-mean-token-mean"
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss gbpo:
  weight: default 1.0
  min_updates: default 4
  clip_low: default 0.3
  clip_high: default 0.3
  agg: default "token-mean"
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss grpo_tcr:
  weight: default 1.0
  clip_low: default 0.2
  clip_high: default 0.28
  clip_c: default 10.0
  agg: default "token-mean"
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss hila:
  weight: default 1.0
  min_updates: default 1
  clip_eps: default 0.2
  kl_beta: default 0.02
  entropy_beta: default 0.001
  lesson_weight: default 1.0
loss hispo:
  weight: default 1.0
  min_updates: default 4
  delta_seq: default 0.01
  delta_tok: default 0.5
  clip_neg_low: default 0.2
  clip_pos_high: default 0.28
  clip_neg_high: default 3.0
  max_length: default null
loss iib_lpo:
  weight: default 1.0
  clip_low: default 0.2
  clip_high: default 0.2
  clip_c: default 3.0
  agg: default null
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
  ib_coef: default 0.005
loss ipa:
  weight: default 1.0
  mismatch_max: default 2.0
loss iterresearch:
  weight: default 1.0
  min_updates: default 1
  clip_low: default 0.0003
  clip_high: default 0.0004
  clip_c: default null
  agg: default "seq-mean-token-mean"
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss kpop:
  weight: default 1.0
  min_updates: default 1
  phi: default 2.0
  clip_low: default 0.4
  clip_high: default 0.4
  agg: default "token-mean"
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss mad_opd:
  weight: default 1.0
  min_updates: default 1
  beta: default 0.5
  tau_conf: default 1.0
  top_k: default null
  agg: default "seq-mean-token-mean"
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
  per_turn: default false
loss magrpo:
  weight: default 1.0
loss mars2:
  weight: default 1.0
  clip_low: default 0.0003
  clip_high: default 0.0004
  clip_c: default null
  agg: default "seq-mean-token-mean"
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss meta_plan: {}
loss mgpo:
  tau_neg: default 1.05
loss oprl:
  weight: default 1.0
  clip_low: default 0.2
  clip_high: default 0.2
  clip_c: default null
  agg: default "seq-mean-token-mean"
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss paw:
  weight: default 1.0
  select_fraction: default 0.75
  confidence_cap: default 0.2
  wm_coef: default 1.0
  max_reward: default 1.0
loss ppo_clip:
  weight: default 1.0
  min_updates: default 1
  clip_low: default 0.2
  clip_high: default 0.2
  clip_c: default 3.0
  agg: default null
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss rank_pairs: {}
loss rebel:
  weight: default 1.0
  min_updates: default 4
  eta: default 1.0
loss sampo:
  weight: default 1.0
  clip_low: default 0.003
  clip_high: default 0.004
  clip_c: default null
  agg: default "seq-mean-token-mean"
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss seagent: {}
loss search_sapo:
  weight: default 1.0
  min_updates: default 4
  threshold: default 1.0
  kl_weight: default 0.1
  clip: default 0.2
loss sft:
  weight: default 1.0
loss spo:
  weight: default 1.0
  min_updates: default 4
  epsilon: default 0.2
  agg: default "token-mean"
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss stepagent: {}
loss steppo:
  weight: default 1.0
  min_updates: default 4
  clip_low: default 0.2
  clip_high: default 0.2
  clip_c: default null
  agg: default "seq-mean-token-mean"
  agg=token-mean: choice
  agg=seq-mean-token-mean: choice
  agg=seq-mean-token-sum-norm: choice
loss strategist: {}
loss verl.cispo:
  weight: default 1.0
  clip_low: default 0.2
  clip_high: default 0.2
loss verl.clip_cov:
  weight: default 1.0
  clip_low: default 0.2
  clip_high: default 0.2
  clip_cov_ratio: default 0.0002
  clip_cov_lb: default 1.0
  clip_cov_ub: default 5.0
loss verl.distillation:
  weight: default 1.0
  loss_mode: default "k3"
  clip_ratio_low: default 0.2
  clip_ratio_high: default 0.2
loss verl.dppo_kl:
  weight: default 1.0
  clip_low: default 0.2
  clip_high: default 0.2
  clip_c: default 3.0
loss verl.dppo_tv:
  weight: default 1.0
  clip_low: default 0.2
  clip_high: default 0.2
  clip_c: default 3.0
loss verl.dro:
  weight: default 1.0
  dro_beta: required
loss verl.geo_mean:
  weight: default 1.0
  clip_low: default 0.2
  clip_high: default 0.2
loss verl.gpg:
  weight: default 1.0
loss verl.gspo:
  weight: default 1.0
  clip_low: default 0.2
  clip_high: default 0.2
loss verl.kl_cov:
  weight: default 1.0
  kl_cov_ratio: default 0.0002
  ppo_kl_coef: default 0.1
loss verl.sapo:
  weight: default 1.0
  tau_pos: default 1.0
  tau_neg: default 1.05
loss verl.vanilla:
  weight: default 1.0
  clip_low: default 0.2
  clip_high: default 0.2
  clip_c: default 3.0
modules:
  verl_agentic.adapter.cpu.rollout: choice
  verl_agentic.adapter.sft: choice
  verl_agentic.adapter.sft_cpu: choice
  verl_agentic_methods.environments.reasoning_tasks: choice
python Advantage: {}
python Advantage subclass:
  assign: required
python Advantage.assign:
  call: plain
  groups=: position 0, required
  context=: position 1, required
python Advantage.kind:
  value: default "advantage"
python Agent: {}
python Agent subclass:
  step: required
python Agent.kind:
  value: default "agent"
python Agent.step:
  call: await
  live=: position 0, required
python Aggregation:
  token-mean: choice
  seq-mean-token-mean: choice
  seq-mean-token-sum-norm: choice
python Array: {}
python Attempt:
  call: plain
  turn=: position 0, required
  call=: position 1, required
  result=: position 2, default null
python Attempt.ran: {}
python Call:
  call: plain
  name=: position 0, required
  arguments=: position 1, default "empty"
  error=: position 2, default null
python CallError: {}
python Context:
  call: plain
  step=: default 1
  seed=: default 0
  metrics=: default "empty"
  probe=: default "_cannot_probe"
  training_tasks=: default []
  add_tasks=: default "_cannot_make"
python Context.rng:
  call: plain
  '*keys': any
python Context.state:
  call: plain
  plugin=: position 0, required
python Environment:
  call: plain
  inner=: position 0, required
python Environment.call:
  call: await
  call=: position 0, required
python Environment.close:
  call: await
python Environment.context: {}
python Environment.fork:
  call: plain
  episode=: position 0, required
python Environment.open:
  call: await
python Environment.step:
  call: await
  turn=: position 0, required
python EnvironmentBuilder: {}
python EnvironmentBuilder subclass:
  build: required
python EnvironmentBuilder.build:
  call: plain
  tools=: position 0, required
  task=: position 1, required
  seed=: position 2, required
python EnvironmentBuilder.gives_rewards:
  value: default false
python EnvironmentBuilder.opens_episodes:
  value: default false
python Episode:
  call: plain
  id=: required
  turns=: default "empty"
  parent=: default null
  labels=: default "empty"
  stop=: default null
  answer=: default null
  accuracy=: default 0.0
  reward=: default 0.0
  counted=: default true
  trained=: default true
  train_from=: default 0
  arrays=: default "empty"
  replayed=: default false
  tables=: default "empty"
python Episode.action_tokens: {}
python Episode.advantages: {}
python Episode.array:
  call: plain
  name=: position 0, required
python Episode.messages:
  call: plain
python Episode.rows:
  call: plain
python Episode.tokens: {}
python Episode.tool_calls: {}
python Episode.total_reward: {}
python FrozenActor:
  call: plain
  adviser=: position 0, required
  model=: position 1, required
  run=: default 0
  max_tokens=: default 512
  temperature=: default 0
python FrozenActor.done: {}
python FrozenActor.episode: {}
python FrozenActor.finish:
  call: await
python FrozenActor.step:
  call: await
python Group:
  call: plain
  task=: required
  episodes=: required
  generated_tokens=: default 0
  failed=: default "empty"
python Group.counted: {}
python Guard:
  penalty: default 0.1
  resample: default false
  tries: default 4
  timeout: default 600.0
python Guard subclass: {}
python Guard.review:
  call: await
  call=: position 0, required
  history=: position 1, required
python Guide: {}
python Guide subclass: {}
python Guide.guide:
  call: await
  messages=: position 0, required
  episode=: position 1, required
  tree=: position 2, required
python Guide.kind:
  value: default "guide"
python Guide.note:
  call: await
  episode=: position 0, required
  tree=: position 1, required
python History:
  call: plain
  task=: position 0, required
  episode=: position 1, required
  turn=: position 2, required
  attempts=: position 3, required
  tools=: position 4, required
  context=: position 5, required
python ImageError: {}
python InfrastructureError: {}
python InputError: {}
python LiveEpisode: {}
python LiveEpisode.admit:
  call: await
python LiveEpisode.call_tools:
  call: await
  calls=: position 0, default null
  handler=: default null
python LiveEpisode.delegate:
  call: await
  role=: position 0, required
  prompt=: position 1, required
  labels=: position 2, default null
python LiveEpisode.done: {}
python LiveEpisode.end:
  call: plain
  reason=: position 0, default "answer"
  answer=: default null
python LiveEpisode.environment: {}
python LiveEpisode.episode: {}
python LiveEpisode.failed: {}
python LiveEpisode.finish:
  call: await
python LiveEpisode.fork:
  call: plain
  turns=: default null
  tokens=: default null
python LiveEpisode.generate:
  call: await
  context=: position 0, default null
  role=: position 1, default "policy"
  prefix=: default ""
  says=: default ""
  calls=: default []
  stop=: default []
  max_tokens=: default null
  cut_off_ends=: default true
python LiveEpisode.helpers: {}
python LiveEpisode.imagine:
  call: await
python LiveEpisode.offer:
  call: plain
  specs=: position 0, required
python LiveEpisode.opening:
  call: await
python LiveEpisode.rejected: {}
python LiveEpisode.reply:
  call: plain
  reply=: position 0, required
python LiveEpisode.return_to:
  call: plain
  turn=: position 0, required
python LiveEpisode.run_tool:
  call: await
  call=: position 0, required
python LiveEpisode.score:
  call: await
python LiveEpisode.specs: {}
python LiveEpisode.step:
  call: await
python LiveEpisode.take_outcome:
  call: plain
  episodes=: position 0, required
python LiveEpisode.tree: {}
python LiveEpisode.write:
  call: await
  text=: position 0, required
  context=: position 1, default null
  role=: position 2, default "policy"
  trained=: default false
python Loss:
  weight: default 1.0
  min_updates: default 1
python Loss subclass:
  compute: required
python Loss.annotate:
  call: plain
  groups=: position 0, required
  context=: position 1, required
python Loss.compute:
  call: plain
  batch=: position 0, required
python Loss.kind:
  value: default "loss"
python Loss.prepare:
  call: plain
  batch=: position 0, required
python Loss.scales_with_advantage:
  value: default false
python LossBatch: {}
python LossBatch.__contains__:
  call: plain
  name=: position 0, required
python LossBatch.__getitem__:
  call: plain
  name=: position 0, required
python LossBatch.advantages: {}
python LossBatch.aggregate:
  call: plain
  values=: position 0, required
python LossBatch.horizon: {}
python LossBatch.logprobs: {}
python LossBatch.mask: {}
python LossBatch.old_logprobs: {}
python LossBatch.replace:
  call: plain
  '**arrays': any
python LossBatch.report:
  call: plain
  name=: position 0, required
  values=: position 1, required
python LossBatch.whole:
  call: plain
  arrays=: position 0, required
  horizon=: default 1.0
python Message: {}
python Need:
  FORKS: default "forks"
  SCORING: default "scoring"
  OLD_LOGPROBS: default "old_logprobs"
  REFERENCE: default "ref_logprobs"
  CRITIC: default "values"
  ENTROPY: default "entropy"
  CURRENT_LOGPROBS: default "current_logprobs"
  CANDIDATES: default "candidate_logprobs"
python Observation:
  call: plain
  reply=: position 0, default null
  reward=: position 1, default 0.0
  done=: position 2, default false
  state=: position 3, default null
  tools=: position 4, default []
python Overrides: {}
python Parent:
  call: plain
  id=: position 0, required
  tokens=: position 1, required
python Plugin: {}
python Plugin subclass: {}
python Plugin.after_step:
  call: plain
  state=: position 0, required
  groups=: position 1, required
  context=: position 2, required
python Plugin.after_validation:
  call: plain
  state=: position 0, required
  groups=: position 1, required
  context=: position 2, required
python Plugin.before_training:
  call: plain
  state=: position 0, required
  context=: position 1, required
python Plugin.check:
  call: plain
  setup=: position 0, required
python Plugin.entropy_top_k:
  call: plain
python Plugin.evidence:
  value: default null
python Plugin.gives:
  call: plain
python Plugin.kind: {}
python Plugin.name: {}
python Plugin.needs:
  call: plain
python Plugin.paper:
  value: default null
python Plugin.role_names:
  call: plain
python Plugin.teachers:
  call: plain
python Preview:
  call: plain
  tokens=: position 0, default 0
  tools=: position 1, default []
  observation=: position 2, default ""
  problem=: position 3, default null
python PromptTooLongError: {}
python Register: {}
python Result:
  call: plain
  text=: position 0, required
  reward=: position 2, default 0.0
  done=: position 3, default false
  state=: position 4, default null
  truncated=: position 5, default false
  images=: position 6, default []
python Score: {}
python Score.accuracy: {}
python Searcher: {}
python Searcher subclass:
  search: required
python Searcher.search:
  call: plain
  state=: position 0, required
  trials=: position 1, required
  context=: position 2, required
python Segment:
  call: plain
  kind=: required
  ids=: required
  logprobs=: default []
  entropies=: default []
  weight_version=: default 0
  extras=: default "empty"
  images=: default []
  kind=prompt: choice
  kind=forced: choice
  kind=action: choice
  kind=observation: choice
python Segment.head:
  call: plain
  tokens=: position 0, required
python Selector: {}
python Selector subclass: {}
python Selector.keep:
  call: plain
  groups=: position 0, required
  context=: position 1, required
python Selector.kind:
  value: default "selector"
python Selector.pick:
  call: plain
  tasks=: position 0, required
  context=: position 1, required
python Selector.refill_rounds:
  call: plain
python Selector.repeat:
  call: plain
  groups=: position 0, required
  context=: position 1, required
python Settings:
  call: plain
  _recipe=: position 0, required
  tasks_per_step=: position 1, required
  budget=: position 2, required
python Settings.__getitem__:
  call: plain
  key=: position 0, required
python Settings.agent: {}
python Settings.check:
  call: plain
  overrides=: position 0, required
python Setup:
  call: plain
  group_size=: default 1
  max_turns=: default 1
  plugins=: default []
  tasks=: default []
python Setup.require_groups:
  call: plain
python Shaper: {}
python Shaper subclass:
  shape: required
python Shaper.kind:
  value: default "reward"
python Shaper.shape:
  call: plain
  groups=: position 0, required
  context=: position 1, required
python SideModel:
  path: required
  url: default null
  api_key_env: default null
  reasoning_tokens: default 8192
  extra_body: default {}
  replicas: default null
  gpus: default 0
  engine_kwargs: default {}
  dtype: default "auto"
  dtype=auto: choice
  dtype=float32: choice
  dtype=bfloat16: choice
python SideModel.act:
  call: await
  messages=: position 0, required
  max_tokens=: required
  temperature=: default 0
  seed=: default 0
  tools=: default []
  stop=: default []
python SideModel.chat:
  call: await
  messages=: position 0, required
  max_tokens=: required
  temperature=: default 0
  seed=: default 0
python SideModel.choose:
  call: await
  messages=: position 0, required
  options=: position 1, required
python SideModel.embed:
  call: await
  texts=: position 0, required
python SideModel.entails:
  call: await
  pairs=: position 0, required
python SideModel.logprobs:
  call: await
  context_ids=: position 0, required
  continuation_ids=: position 1, required
python SideModel.sample:
  call: await
  messages=: position 0, required
  max_tokens=: required
  temperature=: default 1
  seed=: default 0
python SideModel.score:
  call: await
  messages=: position 0, required
python SideModel.top_logprobs:
  call: await
  context_ids=: position 0, required
  continuation_ids=: position 1, required
  k=: position 2, required
python Signal: {}
python Signal subclass: {}
python Signal.kind:
  value: default "signal"
python Signal.measure:
  call: await
  episode=: position 0, required
  tree=: position 1, required
python Signal.measure_step:
  call: plain
  groups=: position 0, required
  context=: position 1, required
python State: {}
python StopReason:
  ANSWER: default "answer"
  ENVIRONMENT: default "environment"
  TURN_LIMIT: default "turn_limit"
  LENGTH: default "length"
  FAILURE: default "failure"
python StopReason.cut_off: {}
python Strategy: {}
python Strategy subclass:
  grow: required
python Strategy.grow:
  call: await
  tree=: position 0, required
  size=: position 1, required
python Strategy.kind:
  value: default "strategy"
python Task:
  call: plain
  id=: position 0, required
  prompt=: position 1, required
  answer=: position 2, default null
  environment=: position 3, default "default"
  extra=: position 4, default "empty"
python Tool:
  timeout: default 30.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
python Tool subclass: {}
python Tool.forks:
  call: plain
python Tool.is_environment:
  value: default false
python Tool.kind:
  value: default "tool"
python Tool.open:
  call: await
  task=: position 0, required
  seed=: position 1, required
python Tool.setup:
  call: await
python Tool.timeout_is_failure:
  call: plain
python ToolManager:
  max_parallel_calls: default 8
  max_calls: default null
  max_result_chars: default 8000
  keep: default "ends"
  keep=head: choice
  keep=tail: choice
  keep=ends: choice
  answer_tag: default null
python ToolManager subclass:
  parse: required
  reply: required
python ToolManager.answer:
  call: plain
  text=: position 0, required
python ToolManager.call_opening:
  call: plain
  text=: position 0, required
  specs=: position 1, required
python ToolManager.call_start:
  call: plain
  name=: position 0, required
python ToolManager.instructions:
  call: plain
  specs=: position 0, required
python ToolManager.kind:
  value: default "tool_manager"
python ToolManager.parse:
  call: plain
  text=: position 0, required
  specs=: position 1, required
python ToolManager.reply:
  call: plain
  calls=: position 0, required
  results=: position 1, required
python ToolManager.setup:
  call: plain
  specs=: position 0, required
  write_call=: position 1, required
python ToolManager.uses_template:
  value: default false
python ToolSession: {}
python ToolSession.call:
  call: await
  call=: position 0, required
python ToolSession.close:
  call: await
python ToolSession.copy:
  call: await
python ToolSession.opening:
  value: default null
python ToolSession.state:
  value: default null
python ToolSpec:
  call: plain
  name=: position 0, required
  description=: position 1, required
  parameters=: position 2, required
python ToolSpecs: {}
python TrainedModel:
  path: default null
  lr: default 1e-06
  clip_grad: default 1.0
  device: default "cpu"
python TrainedModel.encode:
  call: plain
  text=: position 0, required
python TrainedModel.logprobs:
  call: plain
  row=: position 0, required
  initial=: default false
python TrainedModel.update:
  call: plain
  rows=: position 0, required
python Tree: {}
python Tree.agent: {}
python Tree.context: {}
python Tree.decode:
  call: plain
  ids=: position 0, required
python Tree.encode:
  call: plain
  text=: position 0, required
python Tree.episodes: {}
python Tree.exchange:
  call: await
  value=: position 0, required
python Tree.finish:
  call: await
  episodes=: position 0, required
python Tree.hinted:
  call: plain
  text=: position 0, required
  hidden=: default true
  labels=: default null
python Tree.index: {}
python Tree.logprobs:
  call: await
  context_ids=: position 0, required
  continuation_ids=: position 1, required
python Tree.max_context_tokens: {}
python Tree.max_turn_tokens: {}
python Tree.max_turns: {}
python Tree.prompt:
  call: plain
  messages=: position 0, required
  tools=: position 1, default null
python Tree.reply_frame:
  call: plain
  turn=: position 0, required
python Tree.rng: {}
python Tree.seed: {}
python Tree.specs: {}
python Tree.start:
  call: plain
  prompt=: default null
  system_prompt=: default null
  prefix=: default ""
  tools=: default true
  banned_ids=: default []
  labels=: default null
python Tree.system_prompt: {}
python Tree.task: {}
python Tree.tool_manager: {}
python Tree.verifiers: {}
python Tree.vocab_size: {}
python Trials:
  call: plain
  settings=: position 0, required
  notify=: position 1, required
  adopted=: position 2, required
  _order=: position 3, required
  _roll_out=: position 4, required
  _shift=: position 5, required
python Trials.play:
  call: plain
  tasks=: position 0, required
  overrides=: position 1, default null
python Trials.tasks: {}
python Turn:
  call: plain
  prompt=: default null
  context=: default null
  action=: default "empty"
  observation=: default null
  text=: default ""
  speech=: default ""
  reply=: default null
  calls=: default "empty"
  results=: default "empty"
  state=: default null
  reward=: default 0.0
  role=: default "policy"
  signals=: default "empty"
  trained_prompt=: default null
  predicted_positions=: default []
  offered_tools=: default null
  note=: default ""
python Turn.action_tokens: {}
python Turn.entropies: {}
python Turn.logprobs: {}
python Turn.segments: {}
python Turn.tokens: {}
python TypedFunction:
  call: plain
  function=: position 0, required
  name=: position 1, default null
python TypedFunction.call:
  call: await
  arguments=: position 0, required
python TypedFunction.spec: {}
python Verdict:
  call: plain
  action=: position 0, required
  reason=: position 1, default ""
  penalty=: position 2, default null
  signals=: position 3, default "empty"
  action=allow: choice
  action=refuse: choice
  action=resample: choice
python Verifier:
  weight: default 1.0
  timeout: default 60.0
python Verifier subclass:
  verify: required
python Verifier.kind:
  value: default "reward"
python Verifier.max_concurrency:
  call: plain
python Verifier.timeout_is_failure:
  call: plain
python Verifier.verify:
  call: plain
  episode=: position 0, required
  task=: position 1, required
python add_to_message:
  call: plain
  messages=: position 0, required
  role=: position 1, required
  text=: position 2, required
python as_image:
  call: plain
  source=: position 0, required
python call_in_thread:
  call: await
  function=: position 0, required
  '*args': any
python clipped_loss:
  call: plain
  ratio=: position 0, required
  clipped_ratio=: position 1, required
  advantages=: position 2, required
python conformance.ConformanceError: {}
python conformance.Example:
  call: plain
  task=: position 0, required
  right=: position 1, required
  wrong=: position 2, required
python conformance.check_plugin:
  call: plain
  plugin=: position 0, required
  after=: default []
  skip=: default []
  examples=: default []
  tasks=: default []
  tokenizer=: default null
python conformance.checks_for:
  call: plain
  plugin=: position 0, required
python data.Columns:
  prompt: default null
  answer: default null
  id: default null
  images: default null
  fetch_images: default false
python data.read_tasks:
  call: plain
  path=: position 0, required
  columns=: position 1, default null
python data.write_tasks:
  call: plain
  path=: position 0, required
  tasks=: position 1, required
python discount:
  call: plain
  rewards=: position 0, required
  gamma=: position 1, required
python hookimpl: {}
python images_in:
  call: plain
  messages=: position 0, required
python import_file:
  call: plain
  path=: position 0, required
python importance_ratio:
  call: plain
  log_ratio=: position 0, required
python is_infrastructure:
  call: plain
  error=: position 0, required
python last_images:
  call: plain
  messages=: position 0, required
  count=: position 1, required
python make_plugin:
  call: plain
  kind=: position 0, required
  name=: position 1, required
  '**parameters': any
python open_image:
  call: plain
  image=: position 0, required
python run_sync:
  call: plain
  coroutine=: position 0, required
python standardize:
  call: plain
  values=: position 0, required
  eps=: default 1e-06
python verl_agentic_methods.roles.workflow.Team: {}
python verl_agentic_methods.roles.workflow.Team.answer_in:
  call: plain
  turn=: position 0, required
python verl_agentic_methods.roles.workflow.Team.ask:
  call: await
  role=: position 0, required
  '*material': any
  round=: default 0
python verl_agentic_methods.roles.workflow.Team.call_tool:
  call: await
  turn=: position 0, required
  call=: position 1, required
python verl_agentic_methods.roles.workflow.Team.score_answer:
  call: await
  turn=: position 0, required
  signal=: position 1, required
python verl_agentic_methods.roles.workflow.Workflow:
  instructions: default {}
python verl_agentic_methods.roles.workflow.Workflow subclass:
  play: required
  roles: required
  turns_needed: required
python verl_agentic_methods.roles.workflow.Workflow.check:
  call: plain
  setup=: position 0, required
python verl_agentic_methods.roles.workflow.Workflow.play:
  call: await
  team=: position 0, required
python verl_agentic_methods.roles.workflow.Workflow.role_names:
  call: plain
python verl_agentic_methods.roles.workflow.Workflow.roles:
  call: plain
python verl_agentic_methods.roles.workflow.Workflow.step:
  call: await
  live=: position 0, required
python verl_agentic_methods.roles.workflow.Workflow.turns_needed:
  call: plain
recipe agentic:
  system_prompt: default null
  columns: default {}
  tools: default []
  tool_manager: 'default {"name": "template"}'
  agent: 'default {"name": "react"}'
  environment: 'default {"name": "tools"}'
  guards: default []
  rewards: default []
  history: default "append"
  history=append: choice
  history=rerender: choice
  max_turns: default 8
  max_turn_tokens: default null
  seed: default 0
  plugins: default []
  environments: default {}
  strategy: 'default {"name": "flat"}'
  guides: default []
  signals: default []
  validation: default {}
  selectors: default []
  searcher: default null
  shapers: default []
  advantage: 'default {"name": "grpo"}'
  loss: 'default {"name": "ppo_clip"}'
  max_failure_rate: default 0.25
  prices: default {}
  skip_idle_work: default true
  run_dir: default "runs/default"
  models: default {}
  max_saved_trees: default null
  pack_trees: default false
  deterministic: default false
  phases: default []
recipe agentic.columns:
  prompt: default null
  answer: default null
  id: default null
  images: default null
  fetch_images: default false
recipe agentic.environments:
  system_prompt: default null
  columns: default {}
  tools: default []
  tool_manager: 'default {"name": "template"}'
  agent: 'default {"name": "react"}'
  environment: 'default {"name": "tools"}'
  guards: default []
  rewards: default []
  history: default "append"
  history=append: choice
  history=rerender: choice
  max_turns: default 8
  max_turn_tokens: default null
  train_files: default []
  val_files: default []
  weight: default 1.0
recipe agentic.environments.columns:
  prompt: default null
  answer: default null
  id: default null
  images: default null
  fetch_images: default false
recipe agentic.models:
  roles: default null
  path: default null
  lr: default null
  lora_rank: default null
  shares_base: default false
  n_gpus_per_node: default null
  nnodes: default null
  frozen: default null
  snapshots: default null
recipe agentic.models.snapshots:
  every: default 20
  keep: default 8
recipe agentic.phases:
  name: required
  demonstrations: default null
  min_reward: default null
  diverse: default null
  embedder: default null
  method: default null
  steps: default null
  epochs: default null
  actor_rollout_ref: default {}
  algorithm: default {}
  critic: default {}
  data: default {}
  trainer: default {}
  agentic: default {}
recipe agentic.prices:
  input: default 1.0
  output: default 1.0
  call: default 0.0
  roles: default {}
recipe agentic.prices.roles:
  input: default 1.0
  output: default 1.0
recipe agentic.validation:
  strategy: 'default {"name": "flat"}'
  guards: default true
  guides: default false
  shapers: default false
  max_turns: default null
reward a2fm:
  alpha: default 2.0
  easy_threshold: default 0.5
  correct_threshold: default 0.5
reward action_match:
  weight: default 1.0
  timeout: default 60.0
reward argen:
  path: required
  rules: required
reward astra: {}
reward bapo:
  idk_reward: default 0.5
  idk_ratio: default 0.05
  max_distinct: default 3
  early_stage: default true
  patience: default 5
reward bleu:
  weight: default 1.0
  timeout: default 60.0
reward bopo:
  cost_weight: default 0.5
  hard_bonus: default 0.5
  correct_threshold: default 0.5
reward call_match: {}
reward call_penalty:
  cost: default 0.1
reward comas: {}
reward compute_score:
  weight: default 1.0
  timeout: default 60.0
  tool_results: default true
  overlong: default null
  path: required
  function: default "compute_score"
  kwargs: default {}
  needs_answer: default true
  reward_model: default null
reward compute_score.overlong:
  max_resp_len: required
  len: required
reward cost_budget: {}
reward craft_gui:
  weight: default 1.0
  timeout: default 600.0
  rule_weight: default 1.0
  format_weight: default 0.1
  judge_weight: default 1.0
  judge: default null
  actions_column: default "reference_actions"
reward da_grpo:
  format_weight: default 0.1
  action_weight: default 0.1
  tool_weight: default 0.2
  decision_weight: default 0.6
reward deep_dxsearch: {}
reward dgpo:
  kl_coef: default 0.001
  wrong_below: default 0.1
  kl_penalty: default "kl"
  kl_penalty=kl: choice
reward duel: {}
reward dynamic_plan: {}
reward eapo:
  beta: default 0.1
  anchor: default "correct"
  anchor=correct: choice
  anchor=all: choice
  correct_threshold: default 0.5
reward exact_match:
  weight: default 1.0
  timeout: default 60.0
  normalize: default true
  normalize=squad: choice
  normalize=hotpotqa: choice
  normalize=search_r1: choice
reward expert_action:
  weight: default 1.0
  timeout: default 60.0
reward explore_eapo:
  model: default {}
  format_weight: default 0.5
  explore_weight: default 1.0
  discount: default 0.9
  probability: default "sequence"
  probability=sequence: choice
reward explore_eapo.model:
  path: default null
  lr: default 0.0001
  clip_grad: default 1.0
  device: default "cpu"
reward f1:
  weight: default 1.0
  timeout: default 60.0
  normalize: default true
  normalize=squad: choice
  normalize=hotpotqa: choice
  normalize=search_r1: choice
reward fate: {}
reward format:
  weight: default 1.0
  timeout: default 60.0
  reasoning: default false
  pattern: default null
reward format_gate: {}
reward grpo_tcr:
  tool_bonus: default 0.1
  wrong_cap: default -0.6
  max_response_length: default 20480
  overlong_buffer: default null
  overlong_penalty: default 1.0
reward hidden_tests: {}
reward hila:
  correct_scale: default 1.0
  defer_cost: default 0.3
  create_cost: default 0.03
reward inforeasoner:
  weight: default 0.6
reward itp: {}
reward journey: {}
reward judge:
  weight: default 1.0
  timeout: default 600.0
  model: required
  prompt: optional
  grades: 'default {"Yes": 1.0, "No": 0.0}'
  soft: default false
  max_chars: default 8000
reward mars2:
  gamma: default 0.5
  lambda_mix: default 0.5
  parent_reward: default "shaped"
  parent_reward=shaped: choice
reward math:
  weight: default 1.0
  timeout: default 60.0
  time_limit: default 5.0
  concurrency: default 2
reward matpo:
  accuracy_weight: default 0.9
  format_weight: default 0.1
  gate_format: default false
reward mgpo:
  judges: required
  solver: required
reward novelty: {}
reward policy_gym: {}
reward ppo_max: {}
reward pre_grpo:
  retention_weight: default 0.25
  efficiency_weight: default 0.025
  format_weight: default 0.1
  max_turns: default 3
  score_max: default 5.0
  answer_is_candidate: default false
reward prore:
  model: required
reward prs_vspo:
  verifier: default null
  format_reward: default 0.1
  tags: default ["answer"]
reward rare_patterns: {}
reward reasoning_gym:
  weight: default 1.0
  timeout: default 600.0
  memory_mb: default 1024
  max_processes: default 16
  scratch_mb: default 64
  max_output_bytes: default 1048576
  unsafe_no_sandbox: default false
  substring_credit: default false
  time_limit: default 10.0
reward replay_arpo:
  format_weight: default 0.5
reward reported:
  timeout: default 60.0
reward reward_model:
  weight: default 1.0
  timeout: default 600.0
  model: required
reward searchgym: {}
reward self_play_po:
  judge: default null
  prompt: optional
  max_chars: default 4000
  path: default null
  function: default "compare"
  both_orders: default true
  max_failure_rate: default 0.25
reward skillrl:
  invalid_penalty: default 0.1
reward sql_match:
  weight: default 1.0
  timeout: default 60.0
  database: default "{database}"
  time_limit: default 10.0
  max_rows: default 100000
reward tau2:
  judge: default null
reward tool_r1:
  verifier: default null
  parse_weight: default 0.3
  exec_weight: default 0.3
reward ui_copilot: {}
reward unit_tests:
  weight: default 1.0
  timeout: default 86400.0
  memory_mb: default 1024
  max_processes: default 16
  scratch_mb: default 64
  max_output_bytes: default 1048576
  unsafe_no_sandbox: default false
  tests_column: default null
  partial: default false
  time_limit: default 10.0
  concurrency: default null
reward unitymas_o:
  allocator: default "final"
  allocator=code: choice
  allocator=search: choice
  allocator=final: choice
  format_weight: default 1.0
reward verl:
  weight: default 1.0
  timeout: default 60.0
  overlong: default null
  concurrency: default 32
reward verl.overlong:
  max_resp_len: required
  len: required
reward waypoints: {}
searcher esopt: {}
searcher harnessforge:
  designer: required
searcher mass:
  reflector: required
searcher meta_ttl:
  reflector: required
searcher prompt_search:
  reflector: required
searcher tdad:
  reflector: required
selector astar_po:
  filter_incorrect: default false
selector bepa:
  success_threshold: default 1.0
  refresh: default true
selector craft_gui:
  boundaries: default [3, 8]
  replay: default 0.0
  difficulty_column: default null
  actions_column: default "reference_actions"
selector da_grpo: {}
selector dream_env:
  model: required
selector dupo:
  tol: default 1e-08
  seed: default 0
selector dynamic_sampling:
  metric: default "accuracy"
  metric=accuracy: choice
  metric=reward: choice
  tol: default 1e-08
  max_gen_batches: default 10
selector filtered_bc: {}
selector hila:
  imitate_every: default 1
  num_lessons: default 8
  buffer_size: default 4096
selector mgpo: {}
selector opponent_pool: {}
selector pae:
  proposer: required
  judge: required
selector prs_vspo:
  min_variance: default 1e-06
  temperature: default 0.1
  alpha: default 2.0
selector pvpo:
  drop_solved: default true
selector replay_arpo:
  buffer_size: default 8
  success_threshold: default 0.1
  std_threshold: default 0.05
  mean_threshold: default 0.2
selector sampo:
  max_gen_batches: default 3
  cold_start_steps: default 5
selector seagent: {}
selector streak_variance:
  streak: default 1
  rest: default 1
  keep_episodes: default 4
  correct_threshold: default 0.5
selector tool_r1:
  group_size: default 16
  evict: default "oldest"
  evict=oldest: choice
  evict=worst: choice
signal a2tgpo:
  lead_in: default "I know enough to answer now.\n"
  gain_type: default "prob_diff"
  gain_type=log_prob_diff: choice
  gain_type=prob_diff: choice
signal amc: {}
signal amc_judge:
  model: required
signal curio:
  guesser: required
signal da_grpo:
  judge: required
  grading: default "choose"
  grading=choose: choice
  grading=reply: choice
signal dgpo:
  teacher: required
signal igpo:
  lead_in: default "I know enough to answer now.\n"
  gain_type: default "log_prob_diff"
  gain_type=log_prob_diff: choice
  gain_type=prob_diff: choice
signal inforeasoner:
  reader: required
  entailment_model: 'default {"path": "facebook/bart-large-mnli"}'
  num_samples: default 10
  temperature: default 1.0
  max_tokens: default 32
  max_chars: default 12000
signal mad_opd:
  models: required
  debate_rounds: default 2
  max_tokens: default 96
  top_k: default 64
signal mempo:
  lead_in: default ""
  memory_tag: default "mem"
signal oprl:
  model: default {}
  beta: default 0.05
signal paw: {}
signal seagent:
  judge: required
signal strategist:
  judge: required
signal verl.distillation:
  model: default null
  models: default {}
  top_k: default null
strategy a2fm:
  inner: 'default {"name": "flat"}'
  forced: default null
  adaptive: default null
strategy actguide:
  inner: 'default {"name": "flat"}'
  actions_column: default "reference_actions"
  hard_threshold: default 0.0
  success_threshold: default 0.0
  max_probe_steps: default 5
  probe_rollouts: default 2
  k_offset: default 0
  hint_template: optional
  numbered: default true
strategy aepo:
  top_k: default 10
  initial: default null
  beam_size: default 2
  branch_probability: default 0.5
  entropy_weight: default 0.2
  entropy_tokens: default 20
  probe_beta: default 0.5
  branch_penalty: default 0.05
strategy agent_rlvr:
  inner: 'default {"name": "flat"}'
  teacher: required
  max_tokens: default 128
  reference_columns: default ["reference_solution", "reference_actions"]
  success_threshold: default 1.0
  max_retries: default 4
  only_if_all_fail: default false
  strip_guidance: default true
strategy akbe:
  inner: 'default {"name": "flat"}'
  system_prompt: default null
  prompt_column: default "tool_free_prompt"
  tool_free: default 8
strategy amc:
  value: 'default {"name": "amc"}'
strategy appo:
  top_k: default 10
  initial_rollouts: default null
  gamma: default 1.0
  future_clip: default 0.2
strategy arpo:
  top_k: default 10
  initial: default null
  beam_size: default 2
  branch_probability: default 0.5
  entropy_weight: default 0.2
  entropy_tokens: default 20
strategy astar_po:
  num_samples: default 8
strategy astra: {}
strategy at2po:
  initial_rollouts: default null
  expansion_iterations: default 2
  beam_size: default null
  branch_penalty: default 0.05
strategy axpo:
  max_prefixes: default null
  resamples: default 4
  success_threshold: default 0.5
strategy bapo:
  inner: 'default {"name": "flat"}'
  resample_attempts: default 1
strategy bepa:
  inner: 'default {"name": "flat"}'
  seed_attempts: default 4
  plan_column: default "plan"
  actions_column: default "reference_actions"
  teacher: default null
  max_tokens: default 128
  success_threshold: default 1.0
strategy best_of_group: {}
strategy bopo:
  inner: 'default {"name": "flat"}'
  profile_rollouts: default 4
strategy eapo:
  inner: 'default {"name": "flat"}'
  system_prompt: default null
  prompt_column: default "tool_free_prompt"
  tool_free: default 2
strategy fate: {}
strategy flat: {}
strategy hila:
  num_agents: default 3
  enumerate_decisions: default true
strategy iib_lpo:
  top_k: default 10
  initial_rollouts: default null
  branches_per_path: default null
strategy magrpo:
  joint_mode: default "aligned"
  joint_mode=aligned: choice
  joint_mode=cross: choice
  termination_threshold: default null
strategy mars2:
  agents: default []
  feedback: default "That answer scored {reward}. Check it, and answer again."
  max_depth: default null
strategy meta_ttl:
  coach: required
strategy policy_rollout: {}
strategy pvpo:
  inner: 'default {"name": "flat"}'
  reference_rollouts: default 5
strategy rots:
  judge: required
strategy sage: {}
strategy seagent: {}
strategy sirius: {}
strategy stepagent: {}
strategy tool_r1:
  inner: 'default {"name": "flat"}'
  fresh: default null
strategy trace:
  continuations: default 2
  max_per_prompt: default null
  success_threshold: default 0.5
  decay: default 0.9
strategy tree_grpo:
  num_trees: default null
  leaves_per_tree: default null
  expansion_iterations: default 1
  expansions_per_tree: default null
strategy worst_state: {}
tool bash:
  timeout: default 30.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
  memory_mb: default 1024
  max_processes: default 16
  scratch_mb: default 64
  max_output_bytes: default 1048576
  unsafe_no_sandbox: default false
tool browser: {}
tool calculator:
  timeout: default 30.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
  digits: default 12
tool encyclopedia:
  corpus: required
tool expert:
  timeout: default 600.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
  model: required
  max_tokens: default 256
tool function:
  timeout: default 30.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
  path: required
  function: required
tool gym:
  timeout: default 30.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
  action: default "act"
  frames: default false
  id: default null
  path: default null
  factory: default null
  kwargs: default {}
tool mcp:
  timeout: default 30.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
  command: default null
  env: default {}
  url: default null
  headers: default {}
  api_key_env: default null
  only: default null
  forking: default "stateless"
  forking=stateless: choice
  forking=replay: choice
  forking=never: choice
tool medical_records:
  diseases: required
  cases: required
tool miniwob: {}
tool openenv:
  app: default null
  python: default null
  url: default null
tool python:
  timeout: default 30.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
  memory_mb: default 1024
  max_processes: default 16
  scratch_mb: default 64
  max_output_bytes: default 1048576
  unsafe_no_sandbox: default false
  bash: default false
tool sandbox_fusion:
  timeout: default 30.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
  url: required
  language: default "python"
  time_limit: default 10.0
  memory_mb: default 1024
tool scienceworld:
  description: optional
  game: default null
tool search:
  timeout: default 30.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
  corpus: default null
  url: default null
  top_k: default 3
tool sql:
  timeout: default 30.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
  database: default "{database}"
  max_rows: default 50
tool textworld:
  timeout: default 300.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
  action: default "act"
  description: 'default "Plays one command in the game, such as: go north"'
  generate: default "custom --world-size 3 --nb-objects 6 --quest-length 3"
  games_dir: default "~/.cache/verl-agentic/textworld"
tool tool_r1:
  timeout: default 30.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
  memory_mb: default 1024
  max_processes: default 16
  scratch_mb: default 64
  max_output_bytes: default 1048576
  unsafe_no_sandbox: default false
tool verl:
  timeout: default 600.0
  concurrency: default 64
  retries: default 2
  backoff: default 0.5
  cache: default 0
  path: required
  forking: default "stateless"
  forking=stateless: choice
  forking=replay: choice
  forking=never: choice
  on_error: default "observe"
  on_error=fail: choice
  on_error=observe: choice
  max_tool_response_length: default null
  tool_response_truncate_side: default "middle"
  tool_response_truncate_side=left: choice
  tool_response_truncate_side=right: choice
tool workspace:
  engine: default null
  engine=sandbox: choice
  engine=docker: choice
  engine=podman: choice
  engine=apptainer: choice
  network: default []
  network=setup: choice
  network=model: choice
  network=tests: choice
  disk_mb: default 1024
  memory_mb: default 2048
tool zoom: {}
tool_manager code:
  max_parallel_calls: default 8
  max_calls: default null
  max_result_chars: default 8000
  keep: default "ends"
  keep=head: choice
  keep=tail: choice
  keep=ends: choice
  answer_tag: default null
  languages: default {}
  result_language: default "output"
  placement: default "inline"
  placement=inline: choice
  placement=message: choice
  describe: default true
tool_manager tags:
  max_parallel_calls: default 8
  max_calls: default null
  max_result_chars: default 8000
  keep: default "ends"
  keep=head: choice
  keep=tail: choice
  keep=ends: choice
  answer_tag: default "answer"
  tags: default {}
  result_tag: default "result"
  placement: default "inline"
  placement=inline: choice
  placement=message: choice
  describe: default true
tool_manager template:
  max_parallel_calls: default 8
  max_calls: default null
  max_result_chars: default 8000
  keep: default "ends"
  keep=head: choice
  keep=tail: choice
  keep=ends: choice
  answer_tag: default null
