"""Tools that the model calls. Those that open and end an episode are in `environments`."""
