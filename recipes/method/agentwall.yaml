# @package _global_
# AgentWall (arXiv 2605.16265): declared rules decide each call. Give it yours, as agentic.guards.agentwall.allow.
example: refunds
example_overrides:
  - "agentic.guards.agentwall.allow=[{tool: look}, {tool: refund}]"
  - "agentic.guards.agentwall.limits=[{tool: refund, max: 1}]"
agentic:
  guards: [{name: agentwall}]

claim:
  says: Rules that stop forbidden calls before they run leave more tasks done within the policy than no guard.
  tasks: desk
  baseline: grpo
  measure: accuracy
  direction: higher
  overrides:
    - "agentic.guards.agentwall.allow=[{tool: '*'}]"
    - "agentic.guards.agentwall.deny=[{tool: refund, arguments: {method: '[cash]'}}]"
