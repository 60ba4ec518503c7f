# Invented diseases and past cases, for `method=deep_dxsearch`.
actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
  actor: {optim: {lr: 1e-5}}
  rollout: {n: 8}
data:
  train_files: ${beside:data/diagnosis_train.jsonl}
  val_files: ${beside:data/diagnosis_val.jsonl}
  train_batch_size: 4
  max_prompt_length: 384
  max_response_length: 1024
trainer: {total_training_steps: 10}
agentic:
  system_prompt: Diagnose the patient. Answer with one to five diseases, with semicolons between them.
  tools:
    - name: medical_records
      diseases: ${beside:data/diagnosis_diseases.jsonl}
      cases: ${beside:data/diagnosis_cases.jsonl}
      top_k: 3
    - {name: search, corpus: "${beside:data/diagnosis_corpus.txt}", top_k: 1}
  tool_manager: {name: tags}
  rewards: [{name: exact_match}]
  max_turns: 8
  max_turn_tokens: 48
