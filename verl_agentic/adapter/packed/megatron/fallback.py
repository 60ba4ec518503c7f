"""When a batch falls back to verl's own Megatron pass, because packing would change its result."""

from collections.abc import Sequence
from typing import Any

from megatron.core.models.common.embeddings import RotaryEmbedding
from megatron.core.models.gpt import GPTModel
from megatron.core.transformer.moe.router import TopKRouter
from tensordict import TensorDict
from torch import nn
from verl.utils import tensordict_utils as tu

from verl_agentic.adapter.packed.fallback import reason_in_request

_PLAIN_ATTENTION = {"SelfAttention", "DotProductAttention", "TEDotProductAttention"}
_OPTIONS = (
    # These make a token's result depend on the others in its micro-batch.
    *("fp8", "fp4", "moe_expert_capacity_factor", "moe_expert_rank_capacity_factor"),
    # These count or read the tokens of whole rows.
    *("calculate_per_token_loss", "mtp_num_layers"),
    # These need Megatron's own attention kernel.
    *("qk_clip", "log_max_attention_logit", "enable_cuda_graph", "external_cuda_graph"),
    # Rows draw these independently.
    *("moe_input_jitter_eps", "moe_router_force_load_balancing"),
)
_TRAINING_OPTIONS = ("hidden_dropout", "attention_dropout", "moe_z_loss_coeff")


def fallback_reason(models: Sequence[Any], engine_config: Any, data: TensorDict) -> str | None:
    """Why this rank's chunks of the model cannot run these rows packed, or None if they can."""
    if engine_config.context_parallel_size > 1 or engine_config.dynamic_context_parallel:
        return "context parallelism is on"
    if tu.get(data, "enable_routing_replay", False):
        return "router replay is on, and each row has its own routes"
    longest_row = int(data["input_ids"].offsets().diff().max())
    reasons = (_in_layers(model) or _in_config(model, longest_row) or _in_routers(model) for model in models)
    return reason_in_request(data) or next(filter(None, reasons), None)


def _in_layers(model: Any) -> str | None:
    """A subclass may mix tokens or read positions in a way of its own."""
    if type(model) is not GPTModel:
        return f"the model is a {type(model).__name__}, not Megatron's GPTModel"
    for layer in model.decoder.layers:
        attention = getattr(layer, "self_attention", layer)
        for part in (attention, getattr(attention, "core_attention", attention)):
            if type(part).__name__ not in _PLAIN_ATTENTION:
                return f"the model has {type(part).__name__} layers"
    if type(getattr(model, "rotary_pos_emb", None)) is not RotaryEmbedding:
        return "the model's positions are not plain rotary ones"
    return None


def _in_config(model: Any, longest_row: int) -> str | None:
    config = model.config
    for option in _OPTIONS + (_TRAINING_OPTIONS if model.training else ()):
        if getattr(config, option, None):
            return f"{option} is on"
    if config.cuda_graph_impl != "none":
        return "CUDA graphs are on"
    if config.softmax_type != "vanilla":
        return "the model has attention sinks"
    if config.window_size and 0 <= config.window_size[0] < longest_row - 1:
        return f"rows are longer than the model's sliding window of {config.window_size[0] + 1} tokens"
    if model.training and any(layer.p for layer in model.modules() if isinstance(layer, nn.Dropout)):
        return "the model has dropout, which rows draw independently"
    return None


def _in_routers(model: Any) -> str | None:
    for router in (module for module in model.modules() if isinstance(module, TopKRouter)):
        moves_bias = router.enable_expert_bias and router.config.moe_router_bias_update_rate
        if router.routing_type == "sinkhorn" or (model.training and (router.is_aux_loss_enabled() or moves_bias)):
            return "the router balances its experts' loads, and counts a shared token once for each row"
    return None
