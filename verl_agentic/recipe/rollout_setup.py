"""What a rollout takes from verl's keys, in any process that has the resolved config."""

from omegaconf import DictConfig

from verl_agentic.rollout.chat import Chat
from verl_agentic.rollout.runner import Phase, RolloutOptions


def rollout_options(config: DictConfig) -> RolloutOptions:
    rollout, data = config.actor_rollout_ref.rollout, config.data
    held_out = rollout.val_kwargs
    return RolloutOptions(
        max_response_tokens=data.max_response_length,
        max_context_tokens=rollout.max_model_len or data.max_prompt_length + data.max_response_length,
        training=Phase(rollout.n, float(rollout.temperature), float(rollout.top_p), rollout.top_k),
        validation=Phase(held_out.n, float(held_out.temperature), float(held_out.top_p), held_out.top_k),
    )


def load_chat(config: DictConfig) -> Chat:
    model = config.actor_rollout_ref.model
    path, options = model.tokenizer_path or model.path, config.data.apply_chat_template_kwargs
    return Chat.load(path, model.custom_chat_template, options, model.trust_remote_code)
