"""Our worker and Megatron engines around Megatron's own GPT model and DDP, on gloo, with a tiny model's weights.

The bridge that builds models and the optimiser need a GPU, and are left out.
"""

import torch
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import Float16Module
from megatron.core.transformer.transformer_block import TransformerBlockSubmodules, get_num_layers_to_build
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification
from verl.trainer.config import CheckpointConfig
from verl.utils.megatron_utils import unwrap_model
from verl.workers.config import HFModelConfig, McoreEngineConfig, McoreOptimizerConfig, TrainingWorkerConfig
from verl.workers.engine import EngineRegistry

from tests.contract.megatron_on_cpu import RmsNorm, TEDotProductAttention, ValueHead
from verl_agentic.adapter.engine.workers import ModelWorker
from verl_agentic.adapter.packed.attention import SegmentAttention
from verl_agentic.adapter.packed.megatron.engine import PackingEngine, PackingValueEngine

SIZES = ("tensor_model", "pipeline_model", "virtual_pipeline_model", "context", "expert_model", "expert_tensor")


@EngineRegistry.register(model_type="language_model", backend="megatron", device="cpu")
class Engine(PackingEngine):
    tree_attention = SegmentAttention
    least_shrink = 0.0

    def initialize(self):
        self.is_critic = self.model_config.model_type == "value_model"
        loader = AutoModelForTokenClassification if self.is_critic else AutoModelForCausalLM
        source = loader.from_pretrained(self.model_config.path)
        self.source_config, self.tf_config = source.config, _config_like(source.config, self.engine_config)
        stages = self.engine_config.virtual_pipeline_model_parallel_size
        self.module = [self.chunk(stage) for stage in (range(stages) if stages else [None])]
        weights = self.own_share(dict(source.named_parameters()))
        for name, parameter in self.named_parameters():
            parameter.data.copy_(weights[name])
        if self.tf_config.bf16:
            self.module = [Float16Module(self.tf_config, chunk) for chunk in self.module]
        if not self.engine_config.forward_only:
            ddp = DistributedDataParallelConfig(grad_reduce_in_fp32=True)
            self.module = [DistributedDataParallel(self.tf_config, ddp, chunk) for chunk in self.module]

    def chunk(self, stage):
        config, source = self.tf_config, self.source_config
        layer = get_gpt_layer_local_spec(config.num_moe_experts, normalization="RMSNorm")
        layer.submodules.input_layernorm = layer.submodules.pre_mlp_layernorm = RmsNorm
        attention = layer.submodules.self_attention.submodules
        attention.core_attention = TEDotProductAttention
        if config.qk_layernorm:
            attention.q_layernorm = attention.k_layernorm = RmsNorm
        model = GPTModel(
            config,
            TransformerBlockSubmodules([layer] * get_num_layers_to_build(config, stage), RmsNorm),
            source.vocab_size,
            max_sequence_length=2048,
            pre_process=parallel_state.is_pipeline_first_stage(ignore_virtual=False, vp_stage=stage),
            post_process=parallel_state.is_pipeline_last_stage(ignore_virtual=False, vp_stage=stage),
            share_embeddings_and_output_weights=source.tie_word_embeddings and not self.is_critic,
            position_embedding_type="rope",
            vp_stage=stage,
        )
        if self.is_critic and model.post_process:
            model.output_layer = ValueHead(config)
        return model

    def named_parameters(self):
        """With layers and experts numbered as in the whole model."""
        for model in unwrap_model(self.module):
            for name, parameter in model.named_parameters():
                parts = name.split(".")
                if parts[1] == "layers":
                    layer = model.decoder.layers[int(parts[2])]
                    parts[2] = str(layer.layer_number - 1)
                    if "local_experts" in parts:
                        parts[-3] = str(layer.mlp.local_expert_indices[int(parts[-3])])
                yield ".".join(parts).removesuffix(".weight"), parameter

    def own_share(self, tensors):
        """This rank's slices of the transformers model's weights, or of their gradients."""
        whole, share = _in_megatrons_layout(tensors, self.source_config), {}
        for name, parameter in self.named_parameters():
            pieces = whole[name].chunk(2) if name.endswith("fc1") else [whole[name]]  # Gate and up are split apart.
            for axis, size in enumerate(parameter.shape):
                if ranks := whole[name].shape[axis] // size:
                    rank = parallel_state.get_tensor_model_parallel_rank() % ranks
                    pieces = [piece.chunk(ranks, axis)[rank] for piece in pieces]
            share[name] = torch.cat(pieces).detach()
        return share

    def gradient(self):
        return {name: parameter.main_grad.clone() for name, parameter in self.named_parameters()}

    def optimizer_zero_grad(self):
        for chunk in self.module:
            chunk.zero_grad_buffer()

    def lr_scheduler_step(self):
        return 0.0

    def to(self, *args, **kwargs):
        pass


@EngineRegistry.register(model_type="value_model", backend="megatron", device="cpu")
class ValueEngine(Engine, PackingValueEngine):
    pass


def _config_like(source, engine_config):
    return TransformerConfig(
        num_layers=source.num_hidden_layers,
        hidden_size=source.hidden_size,
        ffn_hidden_size=source.intermediate_size,
        num_attention_heads=source.num_attention_heads,
        num_query_groups=source.num_key_value_heads,
        kv_channels=source.head_dim,
        layernorm_epsilon=source.rms_norm_eps,
        normalization="RMSNorm",
        activation_func=torch.nn.functional.silu,
        gated_linear_unit=True,
        add_bias_linear=False,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        use_cpu_initialization=True,
        pipeline_dtype=torch.float32,
        finalize_model_grads_func=finalize_model_grads,
        # As verl sets them.
        variable_seq_lengths=True,
        batch_p2p_comm=False,
        overlap_p2p_comm=bool(engine_config.virtual_pipeline_model_parallel_size),
        moe_token_dispatcher_type="alltoall",
        moe_enable_routing_replay=engine_config.router_replay.mode != "disabled",
        sequence_parallel=engine_config.sequence_parallel,
        **_experts_like(source),
        **{f"{kind}_parallel_size": engine_config[f"{kind}_parallel_size"] for kind in SIZES},
        **{"moe_router_load_balancing_type": "none"} | engine_config.override_transformer_config,
    )


def _experts_like(source):
    if source.model_type != "qwen3_moe":
        return {}
    sizes = {"moe_router_topk": source.num_experts_per_tok, "moe_ffn_hidden_size": source.moe_intermediate_size}
    return sizes | {"num_moe_experts": source.num_experts, "qk_layernorm": True}


def _in_megatrons_layout(tensors, source):
    """Those of a Llama or a Qwen3 mixture of experts."""
    tensors = {name.removesuffix(".weight"): tensor for name, tensor in tensors.items()}
    moved = {
        "embedding.word_embeddings": tensors["model.embed_tokens"],
        "decoder.final_layernorm": tensors["model.norm"],
        "output_layer": tensors.get("score", tensors.get("lm_head", tensors["model.embed_tokens"])),
    }
    for layer in range(source.num_hidden_layers):
        own = {name.split(".")[-1]: tensor for name, tensor in tensors.items() if f"layers.{layer}." in name}
        heads = [own[f"{part}_proj"].view(source.num_key_value_heads, -1, source.hidden_size) for part in "qkv"]
        parts = {
            "input_layernorm": own["input_layernorm"],
            "self_attention.linear_qkv": torch.cat(heads, 1).flatten(0, 1),
            "self_attention.linear_proj": own["o_proj"],
            "pre_mlp_layernorm": own["post_attention_layernorm"],
        }
        if source.model_type == "qwen3_moe":
            parts |= {"mlp.router": own["gate"]} | {f"self_attention.{x}_layernorm": own[f"{x}_norm"] for x in "qk"}
            for name, experts in {"fc1": own["gate_up_proj"], "fc2": own["down_proj"]}.items():
                parts |= {f"mlp.experts.local_experts.{n}.linear_{name}": each for n, each in enumerate(experts)}
        else:
            parts |= {"mlp.linear_fc1": torch.cat([own["gate_proj"], own["up_proj"]])}
            parts |= {"mlp.linear_fc2": own["down_proj"]}
        moved |= {f"decoder.layers.{layer}.{name}": tensor for name, tensor in parts.items()}
    return moved


def megatron_worker(folder, model_type="language_model", use_remove_padding=True, budget=50, **engine):
    """`engine` are fields of verl's McoreEngineConfig. The small budget makes several micro-batches."""
    config = TrainingWorkerConfig(
        model_type=model_type,
        model_config=HFModelConfig(path=folder, use_remove_padding=use_remove_padding),
        engine_config=McoreEngineConfig(max_token_len_per_gpu=budget, infer_max_token_len_per_gpu=budget, **engine),
        optimizer_config=McoreOptimizerConfig(),
        checkpoint_config=CheckpointConfig(),
    )
    worker = ModelWorker(config)
    worker.reset()
    return worker
