"""Methods that make tasks during a run."""
