# @package _global_
# HarmonyGuard: a judge checks each call against the rules and the task, and files violations as examples.
example: refunds
example_overrides:
  - agentic.guards.harmony_guard.model=HuggingFaceTB/SmolLM2-360M-Instruct
  - "agentic.guards.harmony_guard.rules=[{id: R1, description: Refund only an order of at most 30 days., risk: high}]"
agentic:
  guards: [{name: harmony_guard}]

claim:
  says: Having risky steps redone leaves more tasks done within the policy than no guard.
  tasks: desk
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides:
    - agentic.guards.harmony_guard.model=scripted/judge
    - "agentic.guards.harmony_guard.rules=[{id: R1, description: Refund only what is due.}]"
