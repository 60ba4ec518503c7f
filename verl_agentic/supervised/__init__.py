"""Reads what a run's supervised phases imitate, and puts it into the policy's tokens."""
