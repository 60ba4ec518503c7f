"""The rollout side of a step: the Ray actors that grow trees, and verl's inference servers."""
