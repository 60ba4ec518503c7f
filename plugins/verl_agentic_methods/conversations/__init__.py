"""Conversations with a simulated user, and the tasks and methods that are built on them."""
