"""Checks the policy and the side models by their small files, from a folder or the Hugging Face Hub."""

import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from jinja2 import Template, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from omegaconf import DictConfig

from verl_agentic.episode import Call, Message
from verl_agentic.errors import InputError
from verl_agentic.plugin.base import instances_in
from verl_agentic.recipe.compose import Draft
from verl_agentic.recipe.recipe import Recipe, load_chat
from verl_agentic.recipe.verl_keys import MODEL, ROLLOUT
from verl_agentic.rollout.tool import ToolSpec
from verl_agentic.rollout.tool_manager import NO_TOOL_TEMPLATE, ToolManager, check_shows_tools
from verl_agentic.side_models.host import ModelConfig
from verl_agentic.side_models.model import SideModel

_TEMPLATE_CODE = re.compile(r"\{%.*?%\}|\{\{.*?\}\}", re.DOTALL)
_SPECS = {"probe": ToolSpec("probe", "Stands for the tools, which have not started.", {"properties": {}})}
_RESULT = {"role": "tool", "name": "probe", "content": "a-result"}
_GENERATION_TAG = re.compile(r"\{%[-+]?\s*(end)?generation\s*[-+]?%\}")  # An extension of transformers'.
HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_HUB_TIMEOUT = 5


def check_template(recipe: Recipe) -> None:
    """Refuses a chat template that is not Jinja, hides tools or results, or whose calls the tool manager can't read."""
    config, model = recipe.config, recipe.config.actor_rollout_ref.model
    managers = [
        env.tool_manager for env in recipe.environments.values() if env.has_tools and env.tool_manager.uses_template
    ]
    source = model.custom_chat_template or (managers and _chat_template(model.tokenizer_path or model.path))
    if not source:
        return
    template, code = _compiled(source), "".join(_TEMPLATE_CODE.findall(source))
    if managers and not re.search(r"\btool(s|_calls)\b", code):
        raise InputError(NO_TOOL_TEMPLATE)
    for manager in managers:
        # Loading the tokenizer takes seconds, so that happens only if a rough rendering raises a doubt.
        shows_all = re.search(r"\btools\b", code) and _RESULT["content"] in _roughly(template, Call("probe"), _RESULT)
        if (not shows_all or _objection(manager, partial(_roughly, template))) and tokenizer_file(config):
            check_shows_tools(chat := load_chat(config), manager, _SPECS)
            if objection := _objection(manager, chat.render_call):
                raise InputError(f"agentic.tool_manager: {objection}")


def check_context(draft: Draft) -> None:
    """Refuses rows that could outgrow the model's context, which would end the run at the first that did."""
    key = "actor_rollout_ref.rollout.max_model_len"
    limit = context_length(draft[f"{MODEL}.path"], draft[f"{MODEL}.override_config"])
    wanted = draft[key] or draft["data.max_prompt_length"] + draft["data.max_response_length"]
    if limit and wanted > limit:
        raise InputError(f"a row may grow to {wanted} tokens, but the model's context is {limit}. Set {key}={limit}")


def context_length(model: str, overrides: Mapping[str, Any]) -> int | None:
    """None if the model's config is out of reach, or doesn't say."""
    return _setting(model, overrides, "max_position_embeddings")


def _setting(model: str, overrides: Mapping[str, Any], name: str) -> int | None:
    try:
        file = model_file(model, "config.json")
        config = json.loads(file.read_bytes()) if file else {}
    except (OSError, ValueError):
        return None
    # A model with a vision tower has its language model's settings in a section.
    sections = [part for each in (overrides, config) for part in (each, each.get("text_config") or {})]
    return next((section[name] for section in sections if isinstance(section.get(name), int)), None)


def _objection(manager: ToolManager, write_call: Callable[[Call], str]) -> Exception | None:
    """Why the manager cannot read the calls, if so. An error before any call was written is about the stand-in tool."""
    written: list[Call] = []

    def write(call: Call) -> str:
        written.append(call)
        return write_call(call)

    try:
        manager.model_copy().setup(_SPECS, write)
    except (ValueError, InputError) as error:
        return error if written else None
    return None


def _compiled(source: str) -> Template:
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = json.dumps
    try:
        return jinja.from_string(_GENERATION_TAG.sub("", source), {"strftime_now": str, "eos_token": ""})
    except TemplateSyntaxError as error:
        raise InputError(f"the model's chat template is not valid Jinja, at line {error.lineno}: {error}") from None


def _roughly(template: Template, call: Call, *after: Message) -> str:
    """Writes a call with the messages around it, and without the tokenizer's variables."""
    calls = [{"type": "function", "function": {"name": call.name, "arguments": dict(call.arguments)}}]
    messages = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "", "tool_calls": calls}, *after]
    try:
        return template.render(messages=messages, tools=None)
    except Exception:  # A template is a program. The real rendering reports its errors.
        return ""


def check_side_models(draft: Draft, recipe: Recipe) -> None:
    """Refuses a side model that the backend cannot place, and a teacher with another vocabulary."""
    policy = draft[f"{MODEL}.tokenizer_path"] or draft[f"{MODEL}.path"]
    for model in _pooled(recipe) if draft.backend != "cpu" else ():
        _check_pool(draft, model)
    for plugin in recipe.all_plugins():
        for name, value in plugin:
            if draft.backend == "cpu" and any(map(needs_gpu, instances_in(value, SideModel))):
                raise InputError(f"the `{name}` of the {plugin} asks for a GPU, which backend=cpu has none of")
        for teacher in plugin.teachers():
            if teacher.url is None and (difference := token_difference(policy, teacher.path)):
                raise InputError(
                    f"the {plugin} gives the policy's token ids to {teacher.path}, whose tokenizer differs: "
                    f"{difference}. Name a model of the policy's family"
                )


def needs_gpu(model: ModelConfig) -> bool:
    """One with `replicas` doesn't: the CPU backend loads a copy of it."""
    return bool(model.gpus) and not model.replicas


def pooled_models(recipe: Recipe) -> list[ModelConfig]:
    """The side models that a run of the recipe starts servers for, one for each pool."""
    return [] if recipe.backend == "cpu" else list({pool_settings(each): each for each in _pooled(recipe)}.values())


def pool_settings(model: ModelConfig) -> str:
    """What a model's servers are started with. Side models that agree in it share them."""
    settings = [model.path, model.replicas, model.gpus_per_replica, model.dtype, model.engine_kwargs]
    return json.dumps(settings, sort_keys=True)


def _pooled(recipe: Recipe) -> list[SideModel]:
    values = [value for plugin in recipe.all_plugins() for _, value in plugin]
    values += [model.frozen for model in recipe.models.values()]
    return [model for model in instances_in(values, SideModel) if model.replicas]


def _check_pool(draft: Draft, model: ModelConfig) -> None:
    """vLLM would refuse these only after the trainer has loaded."""
    if draft[key := f"{ROLLOUT}.name"] != "vllm":
        raise draft.error(key, f"the {model} has replicas, which run on vLLM. Give it a url, or set {key}=vllm")
    heads = _setting(model.path, {}, "num_attention_heads")
    if heads and heads % model.gpus_per_replica:
        raise InputError(f"the {model} has {heads} attention heads, which {model.gpus:g} GPUs cannot share equally")


def token_difference(policy: str, other: str, both_ways: bool = False) -> str | None:
    """The first id that means another token to the other model. None if there is none, or a tokenizer cannot be read.

    Ids that only the other has count `both_ways`.
    """
    if policy == other or (ours := _tokens(policy)) is None or (theirs := _tokens(other)) is None:
        return None
    index = next((each for each in (ours | theirs if both_ways else ours) if theirs.get(each) != ours.get(each)), None)
    return None if index is None else f"id {index} is {ours.get(index)!r} to the policy and {theirs.get(index)!r} to it"


def _tokens(model: str) -> dict[int, str] | None:
    if (file := model_file(model, "tokenizer.json")) is None:
        return None
    try:
        tokenizer = json.loads(file.read_bytes())
        vocabulary = tokenizer["model"]["vocab"]
        if isinstance(vocabulary, list):  # A unigram model lists pieces with their scores.
            vocabulary = {piece: index for index, (piece, _) in enumerate(vocabulary)}
        added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return {index: token for token, index in vocabulary.items()} | added


def tokenizer_file(config: DictConfig) -> Path | None:
    """The policy's `tokenizer.json`, if it has one within reach."""
    model = config.actor_rollout_ref.model
    return model_file(model.tokenizer_path or model.path, "tokenizer.json")


def _chat_template(model: str) -> str | None:
    """All of the model's templates in one text, or None if they cannot be read."""
    try:
        file = model_file(model, "chat_template.jinja")
        if file and not (file.parent / "additional_chat_templates").exists():
            return file.read_text(encoding="utf-8")
        file = model_file(model, "tokenizer_config.json")
        template = json.loads(file.read_bytes()).get("chat_template") if file else None
        return "".join(named["template"] for named in template) if isinstance(template, list) else template
    except (OSError, ValueError, LookupError):
        return None


def model_file(model: str, name: str) -> Path | None:
    """One of a model's small files. None if there is no such file, or the Hub is out of reach."""
    if not HUB_NAME.fullmatch(model):
        return Path(model, name) if Path(model, name).is_file() else None
    try:
        return hub_file(model, name)
    except FileNotFoundError:
        return None


def hub_file(model: str, name: str) -> Path | None:
    """A file from the Hub, or None if that is out of reach. Raises FileNotFoundError if it has no such file."""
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
