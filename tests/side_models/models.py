"""Tiny random side models of kinds that the shared kit lacks."""

from tests.kit.tiny import tiny_model, tiny_tokenizer


def save_reward_model(folder, **settings):
    from transformers import AutoModelForSequenceClassification

    tokenizer = tiny_tokenizer()
    config = tiny_model("qwen2", len(tokenizer), num_labels=1, pad_token_id=tokenizer.pad_token_id, **settings).config
    for part in (AutoModelForSequenceClassification.from_config(config), tokenizer):
        part.save_pretrained(folder)
    return str(folder)
