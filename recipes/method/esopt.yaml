# @package _global_
# Agentic ESOpt: evolution strategies move the weights towards the random changes that played better, with no gradient.
agentic:
  searcher: {name: esopt}
  loss: []

claim:
  says: On long episodes with only an outcome reward, it learns more than GRPO from as many tokens.
  tasks: pivots
  baseline: grpo
  measure: accuracy
  direction: higher
  # The arena's weights are logits. Its learning rate multiplies `alpha`, and is tuned as GRPO's is.
  overrides: [agentic.searcher.alpha=2, agentic.searcher.sigma=1, agentic.searcher.final_sigma=0.5]
