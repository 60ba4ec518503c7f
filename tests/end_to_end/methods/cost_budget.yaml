# A budget that the toy game exceeds.
with: [agentic.shapers.cost_budget.budget=0.1]
