# @package _global_
# LedgerAgent (arXiv 2606.20529): what the tools returned is kept in a ledger, and code checks each write by it.
example: refunds
example_overrides:
  - "agentic.guards.ledger_agent.paths={look: 'order.{order}', refund: 'order.{order}'}"
  - agentic.guards.ledger_agent.path=${beside:../data/refunds.py}
  - "agentic.guards.ledger_agent.rules={refund: is_recent}"
agentic:
  guards: [{name: ledger_agent}]

claim:
  says: Checking writes against a ledger of what was read leaves more tasks done within the policy than no guard.
  tasks: desk
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides:
    - "agentic.guards.ledger_agent.paths={look: order}"
    - agentic.guards.ledger_agent.path=scripted/desk_rules.py
    - "agentic.guards.ledger_agent.rules={refund: is_due}"
