# @package _global_
# PolicyGuard (arXiv 2606.29225): before a call changes anything, a second model reads the policy and the dialogue.
example: refunds
example_overrides:
  - agentic.guards.policy_guard.model=HuggingFaceTB/SmolLM2-360M-Instruct
  - agentic.guards.policy_guard.mutating=[refund]
agentic:
  guards: [{name: policy_guard}]

claim:
  says: A verifier that reads the dialogue before each write leaves more tasks done within the policy than no guard.
  tasks: desk
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides:
    - agentic.guards.policy_guard.model=scripted/verifier
    - agentic.guards.policy_guard.policy='Refund only what is due.'
    - agentic.guards.policy_guard.mutating=[refund]
