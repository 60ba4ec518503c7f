"""Methods in which a model predicts what the environment would answer."""
