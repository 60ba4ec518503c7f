"""Ideas from RL without language models. Each is our own adaptation, after a paper's abstract."""
