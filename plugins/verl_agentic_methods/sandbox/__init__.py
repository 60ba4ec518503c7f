"""Running the model's code without trusting it."""

from verl_agentic_methods.sandbox.interpreter import Interpreter, Language, Sandboxed
from verl_agentic_methods.sandbox.output import RESTARTED, without_addresses

__all__ = ["RESTARTED", "Interpreter", "Language", "Sandboxed", "without_addresses"]
