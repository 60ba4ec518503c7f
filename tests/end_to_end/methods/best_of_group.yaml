# Rare successes, so that some groups have just one.
both: [agentic.rewards.0.least=8]
