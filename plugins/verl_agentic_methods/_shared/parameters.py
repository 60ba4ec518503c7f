"""Types and defaults of parameters that many plugins have."""

from typing import Annotated

from pydantic import Field

from verl_agentic import SideModel

Rate = Annotated[float, Field(ge=0, le=1)]
"""A number from 0 to 1, such as a discount, a share or a probability."""

SMALL_CHAT_MODEL = SideModel(path="HuggingFaceTB/SmolLM2-360M-Instruct")
"""The default judge or teacher, which is small enough for a CPU."""


def check_time_limit(time_limit: float, timeout: float) -> None:
    """Past `time_limit` the model is at fault, and past `timeout` the infrastructure, so the first must come first."""
    if time_limit >= timeout:
        raise ValueError("`time_limit` must be below `timeout`, or the model's slow code would count as a failure")
