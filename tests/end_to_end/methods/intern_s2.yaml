# Most episodes succeed.
both: [agentic.rewards.0.least=2]
without: [method=intern_s2, agentic.advantage.intern_s2.floor=1]
