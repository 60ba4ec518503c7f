"""What can be checked about the model from its small files, without loading it."""

import json
import re
from http import HTTPStatus
from pathlib import Path

from omegaconf import DictConfig

from verl_agentic.errors import InputError
from verl_agentic.parts import Parts
from verl_agentic.recipe.checking.paths import find, missing
from verl_agentic.recipe.draft import Draft
from verl_agentic.recipe.verl_config import MODEL
from verl_agentic.rollout.toolbox import NO_TOOL_TEMPLATE

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_TEMPLATE_CODE = re.compile(r"\{%.*?%\}|\{\{.*?\}\}", re.DOTALL)
_HUB_TIMEOUT = 5


def locate_models(draft: Draft) -> None:
    if not draft[f"{MODEL}.path"]:
        raise draft.error(f"{MODEL}.path", "name the model: a folder, or a name on the Hugging Face Hub")
    _locate(draft, f"{MODEL}.path", "config.json")
    if draft[f"{MODEL}.tokenizer_path"]:
        _locate(draft, f"{MODEL}.tokenizer_path", "tokenizer_config.json")
    if draft["critic.enable"] and draft.is_set("critic.model.path"):
        _locate(draft, "critic.model.path", "config.json")


def check_template(draft: Draft, parts: Parts) -> None:
    if not any(env.tools and env.tool_manager.uses_template for env in parts.environments.values()):
        return
    model = draft[f"{MODEL}.tokenizer_path"] or draft[f"{MODEL}.path"]
    template = draft[f"{MODEL}.custom_chat_template"] or chat_template(model)
    if template and not any(re.search(r"\btools\b", code) for code in _TEMPLATE_CODE.findall(template)):
        raise InputError(NO_TOOL_TEMPLATE)


def check_context(draft: Draft) -> None:
    """Otherwise the run would end at the first episode that grows past the model's context."""
    try:
        file = model_file(draft[f"{MODEL}.path"], "config.json")
        config = (json.loads(file.read_bytes()) if file else {}) | draft[f"{MODEL}.override_config"]
    except (OSError, ValueError):
        return
    limit, key = config.get("max_position_embeddings"), "actor_rollout_ref.rollout.max_model_len"
    wanted = draft[key] or draft["data.max_prompt_length"] + draft["data.max_response_length"]
    if isinstance(limit, int) and wanted > limit:
        raise InputError(f"a row may grow to {wanted} tokens, but the model's context is {limit}. Set {key}={limit}")


def tokenizer_file(config: DictConfig) -> Path | None:
    """The policy's `tokenizer.json`, if it has one within reach."""
    model = config.actor_rollout_ref.model
    return model_file(model.tokenizer_path or model.path, "tokenizer.json")


def _locate(draft: Draft, key: str, marker: str) -> None:
    draft[key] = locate_model(draft, key, draft[key], marker)


def locate_model(draft: Draft, key: str, model: str, marker: str) -> str:
    """The model's folder as an absolute path, or else its name. Raises InputError if it has no file `marker`."""
    if "://" in model:
        return model
    if folder := find(draft, key, model):
        if not Path(folder, marker).is_file():
            raise draft.error(key, f"{folder} is not a model's folder: it has no {marker}")
        return folder
    if not _HUB_NAME.fullmatch(model):
        raise missing(draft, key, model, "folder")
    try:
        _hub_file(model, marker)
    except FileNotFoundError:
        what = "folder, and no model on the Hugging Face Hub (a private one needs HF_TOKEN)"
        raise missing(draft, key, model, what) from None
    return model


def chat_template(model: str) -> str | None:
    """All of the model's templates in one text, or None if they cannot be read."""
    try:
        if (file := model_file(model, "chat_template.jinja")) and not (
            file.parent / "additional_chat_templates"
        ).exists():
            return file.read_text(encoding="utf-8")
        file = model_file(model, "tokenizer_config.json")
        template = json.loads(file.read_bytes()).get("chat_template") if file else None
        return "".join(named["template"] for named in template) if isinstance(template, list) else template
    except (OSError, ValueError, LookupError):
        return None


def model_file(model: str, name: str) -> Path | None:
    if not _HUB_NAME.fullmatch(model):
        return Path(model, name) if Path(model, name).is_file() else None
    try:
        return _hub_file(model, name)
    except FileNotFoundError:
        return None


def _hub_file(model: str, name: str) -> Path | None:
    """None if the Hub is out of reach. Raises FileNotFoundError if it says that there is no such model or file."""
    import huggingface_hub as hub
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError, RepositoryNotFoundError

    try:
        cached = hub.try_to_load_from_cache(model, name)
        if cached is None:
            # Unlike a download, this is not retried for long when there is no network.
            hub.get_hf_file_metadata(hub.hf_hub_url(model, name), timeout=_HUB_TIMEOUT)
            cached = hub.hf_hub_download(model, name, etag_timeout=_HUB_TIMEOUT)
    except GatedRepoError:
        return None
    except (RepositoryNotFoundError, HFValidationError):
        cached = None
    except Exception as error:  # Whatever keeps the Hub out of reach, training will report it if it matters.
        if not (isinstance(error, HfHubHTTPError) and error.response.status_code == HTTPStatus.NOT_FOUND):
            return None
        cached = None
    if not isinstance(cached, str):
        raise FileNotFoundError(f"{model}/{name}")
    return Path(cached)
