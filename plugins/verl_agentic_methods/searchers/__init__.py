"""Methods that improve an agent by trying other prompts, settings or weights."""
