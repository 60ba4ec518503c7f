"""What verl's inference servers can give, on the backends that use them."""

import logging

from verl_agentic.errors import nearest
from verl_agentic.plugin.base import Need, Plugin
from verl_agentic.recipe.draft import Draft
from verl_agentic.recipe.verl_config import ROLLOUT

_SERVERS = ("vllm", "sglang")
_NAME, _MODE = f"{ROLLOUT}.name", f"{ROLLOUT}.logprobs_mode"
_RAW, _PROCESSED = "raw_logprobs", "processed_logprobs"

logger = logging.getLogger("verl_agentic")


def settle_server(draft: Draft) -> None:
    """Asks vLLM for log-probabilities after temperature, as the trainer's are, and before filters where it can."""
    if draft.backend == "cpu":
        return
    if draft[_NAME] not in _SERVERS:
        raise draft.error(_NAME, f"'{draft[_NAME]}' is not supported. {nearest(str(draft[_NAME]), _SERVERS)}")
    temperature = draft[f"{ROLLOUT}.temperature"]
    if draft[_MODE] not in (_RAW, _PROCESSED):
        raise draft.error(_MODE, f"training needs log-probabilities: {_RAW} or {_PROCESSED}")
    if draft[_MODE] == _RAW and temperature != 1:
        if draft.is_set(_MODE):
            raise draft.error(_MODE, f"{_RAW} leaves out the temperature, which is {temperature}. Leave it unset")
        draft[_MODE] = _PROCESSED
    filtered = draft[f"{ROLLOUT}.top_p"] < 1 or draft[f"{ROLLOUT}.top_k"] > 0
    if filtered and draft[_MODE] == _PROCESSED and draft[_NAME] == "vllm":
        logger.warning(
            "vLLM will report log-probabilities and entropies after top-p and top-k, which the trainer doesn't apply. "
            "At temperature 1, with %s unset, it reports them before.",
            _MODE,
        )


def check_server(draft: Draft, plugin: Plugin) -> None:
    """Raises ValueError, with the reason, if the server cannot give the plugin what it needs."""
    if draft.backend == "cpu":
        return
    if draft[_NAME] == "sglang":
        if plugin.entropy_top_k():
            raise ValueError(f"it needs top-k entropy, and verl asks SGLang for one token only. Set {_NAME}=vllm")
        if Need.SCORING in plugin.needs():
            raise ValueError(f"it scores text during rollouts, which is not implemented for SGLang. Set {_NAME}=vllm")
    if draft[f"{ROLLOUT}.disaggregation.enabled"] and (plugin.entropy_top_k() or Need.SCORING in plugin.needs()):
        raise ValueError(f"it needs top-k entropy or scoring, which {ROLLOUT}.disaggregation doesn't pass on")
