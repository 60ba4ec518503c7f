"""The `Engine` on verl's workers: what the driver sends them, and what runs inside them."""

VENDOR = "agentic"
"""verl chooses the engines in `packed/` over its own when VERL_ENGINE_VENDOR names this."""
