"""Tree-packed passes for verl's FSDP engine: a prefix that rows share goes through the model once."""

VENDOR = "agentic"
"""verl chooses the engines of `cuda.py` over its own when VERL_ENGINE_VENDOR names this."""
