"""What a plugin may ask of the training engine, on each backend."""

from verl_agentic.plugin.base import Need, Plugin
from verl_agentic.recipe.draft import Draft
from verl_agentic.recipe.verl_config import ACTOR, MODEL

_WHOLE_LOGITS = "it reads the policy's probabilities of other tokens than the sampled ones"


def check_engine(draft: Draft, plugin: Plugin) -> None:
    """Raises ValueError with the reason."""
    if Need.CANDIDATES not in plugin.needs():
        return
    if draft.backend == "megatron":
        raise ValueError(f"{_WHOLE_LOGITS}, and Megatron's engine splits those among ranks. Use backend=fsdp")
    for key in (f"{MODEL}.use_fused_kernels", f"{ACTOR}.use_fused_kernels"):
        if draft[key]:
            raise ValueError(f"{_WHOLE_LOGITS}, which are never computed with {key}")
    for key in (f"{ACTOR}.ulysses_sequence_parallel_size", f"{ACTOR}.fsdp_config.ulysses_sequence_parallel_size"):
        if draft[key] > 1:
            raise ValueError(f"{_WHOLE_LOGITS}, and {key} splits those among ranks. Set it to 1")
