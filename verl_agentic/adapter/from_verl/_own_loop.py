"""Runs a user's `AgentLoopBase` on our generator, and turns the rows that it returns into an episode."""

import copy
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

from hydra.utils import instantiate
from transformers import PretrainedConfig
from verl.experimental.agent_loop.agent_loop import AgentLoopOutput, DictConfigWrap, ToolListWrap
from verl.utils.dataset.rl_dataset import RLHFDataset
from verl.workers.rollout.replica import TokenOutput

from verl_agentic import InfrastructureError, InputError, LiveEpisode, Message, Segment, StopReason, Turn
from verl_agentic.adapter.from_verl.reports import reports_of
from verl_agentic.adapter.from_verl.tools import VerlTools
from verl_agentic.errors import TrainingError
from verl_agentic.plugin.base import derive_seed
from verl_agentic.rollout.faults import STOPS_THE_RUN, describe, generator_failures
from verl_agentic.rollout.live import sampling_for
from verl_agentic.rollout.routing import RoutedRequests, routed_tokens
from verl_agentic.rollout.transcript import Transcript

_SAMPLING = {"temperature", "top_p", "top_k", "max_tokens", "max_new_tokens", "stop", "stop_token_ids", "seed"}
_WITHOUT_EFFECT = {"logprobs", "skip_special_tokens", "include_stop_str_in_output", "no_stop_trim"}
_NEUTRAL = {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0, "min_p": 0, "n": 1}

Token = tuple[float, float | None, int]
"""A sampled token's log-probability, its entropy and the version of the weights."""


async def play(live: LiveEpisode, entry: Mapping[str, Any]) -> None:
    """Plays the whole episode. As in verl, it is left out if the loop raises."""
    shared, server, messages = live.tree._shared, _Server(live), await live.opening()
    if (config := shared.verl_config) is None:
        raise InputError("an agent loop that was written for verl needs verl's config, which only a recipe has")
    plugins = [plugin for plugin in shared.environment.tools if isinstance(plugin, VerlTools)]
    sampling, model = shared.sampling, config.actor_rollout_ref.model
    parameters = {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": sampling.top_k}
    sampling_for.set(live)
    try:
        loop = instantiate(
            entry,
            trainer_config=DictConfigWrap(config),
            server_manager=server,
            tokenizer=shared.chat.tokenizer,
            processor=None,
            hf_model_type=_model_type(model.hf_config_path or model.path),
            dataset_cls=RLHFDataset,
            data_config=DictConfigWrap(config.data),
            tools=ToolListWrap([tool for plugin in plugins for tool in plugin._tools.values()]),
        )
    except Exception as error:
        raise InputError(f"{entry['_target_']} cannot be built: {describe(error.__cause__ or error)}") from error
    try:
        returned = await loop.run(parameters | {"repetition_penalty": 1.0, "logprobs": True}, **_row(live, messages))
    except STOPS_THE_RUN:
        raise
    except Exception as error:
        raise InfrastructureError(f"{entry['_target_']}: {describe(error)}") from error
    if server.failure:  # The loop has caught it, and would blame the model.
        raise server.failure
    outputs = returned if isinstance(returned, list) else [returned]
    for output in outputs:
        if mistake := _mistake(output):
            raise TrainingError(f"{entry['_target_']} {mistake}")
    fits = [_add_row(live, output, server, messages) for output in outputs]
    if not live.episode.action_tokens:
        raise InfrastructureError(f"{entry['_target_']}: it returned no token to train")
    reports_of(live.tree).outputs[live.episode.id] = outputs[-1]
    last = live.episode.turns[-1]
    is_full = not shared.chat.closes(last) and len(outputs[-1].response_ids) >= shared.limits.response
    live.end(StopReason.ANSWER if all(fits) and not is_full else StopReason.LENGTH)


@cache
def _model_type(path: str) -> str | None:
    return PretrainedConfig.get_config_dict(path)[0].get("model_type")


def _row(live: LiveEpisode, messages: list[Message]) -> dict[str, Any]:
    """The arguments that verl's dataset and worker give a loop."""
    tree, task = live.tree, live.tree.task
    row = copy.deepcopy({"extra_info": {}, **task.extra, "prompt": task.prompt, "raw_prompt": messages})
    row.pop("agent_name", None)
    row["reward_model"] = {**row.get("reward_model", {}), "ground_truth": copy.deepcopy(task.answer)}
    row |= {name: row["extra_info"].get(name) or {} for name in ("tools_kwargs", "interaction_kwargs")}
    identity = {"uid": f"{task.id}#{tree.seed}", "session_id": int(live.episode.id.partition(".")[0])}
    return row | identity | {"index": row["extra_info"].get("index", 0), "global_steps": tree.context.step}


def _mistake(output: Any) -> str | None:
    if not isinstance(output, AgentLoopOutput):
        return f"must return an AgentLoopOutput or a list of them, not {type(output).__name__}"
    if len(output.response_mask) != len(output.response_ids):
        return f"returned {len(output.response_ids)} response_ids, but a response_mask of {len(output.response_mask)}"
    if any((output.multi_modal_data or {}).values()):
        return "returned images, video or audio, and only text works"
    return None if output.prompt_ids else "returned no prompt_ids"


class _Server:
    """Stands for verl's `LLMServerClient`, and remembers what it has sampled."""

    def __init__(self, live: LiveEpisode) -> None:
        self.failure: InfrastructureError | None = None
        self._shared, self._episode = live.tree._shared, live.episode.id
        self._sampled: list[tuple[list[int], list[int], list[Token]]] = []
        self._asked: Counter[int] = Counter()
        self.routed = RoutedRequests(self._shared.routed_contexts)

    async def generate(
        self, request_id: str, *, prompt_ids: Sequence[int], sampling_params: Mapping[str, Any], **_: Any
    ) -> TokenOutput:
        shared, prompt = self._shared, [int(token) for token in prompt_ids]
        if (room := shared.limits.context - len(prompt)) <= 0:
            raise ValueError(f"a prompt of {len(prompt)} tokens leaves no room in a context of {shared.limits.context}")
        sampling = self._sampling(sampling_params)
        room = min(room, sampling.max_tokens)
        self._asked[digest := hash(tuple(prompt))] += 1  # Requests may come at once, in any order.
        keys = shared.seed, self._episode, sampling_params.get("seed"), digest, self._asked[digest]
        ids: list[int] = []
        tokens: list[Token] = []
        experts: list[Any] = []
        while len(ids) < room:
            seed, routed = derive_seed(*keys, len(ids)), sum(map(len, experts))
            request = replace(sampling, max_tokens=room - len(ids), seed=seed, routed=routed)
            try:
                with generator_failures():
                    sample = await shared.generator.generate(prompt + ids, request, str(shared.seed))
            except InfrastructureError as error:
                self.failure = error
                raise
            if not math.isfinite(sum(sample.logprobs)):
                raise TrainingError(f"the generator gave a log-probability that is not finite in task {shared.task.id}")
            shared.generated_tokens += len(sample.ids)
            ids += sample.ids
            experts += [] if sample.experts is None else [sample.experts]
            entropies: Sequence[float | None] = sample.entropies or [None] * len(sample.ids)
            tokens += [(*pair, sample.version) for pair in zip(sample.logprobs, entropies, strict=True)]
            if sample.finish != "aborted":
                break
        self._sampled.append((prompt, ids, tokens))
        self.routed.add(prompt + ids, experts)
        return TokenOutput(token_ids=ids, log_probs=[token[0] for token in tokens], stop_reason="completed")

    def sampled_in(self, row: list[int]) -> dict[int, Token]:
        """By position, the row's tokens that were sampled after exactly the tokens before them."""
        found = {}
        for prompt, ids, tokens in self._sampled:
            for offset, token in enumerate(ids if row[: len(prompt)] == prompt else ()):
                if row[(position := len(prompt) + offset) : position + 1] != [token]:
                    break
                found[position] = tokens[offset]
        return found

    def _sampling(self, given: Mapping[str, Any]) -> Any:
        usual, given = self._shared.sampling, {name: value for name, value in given.items() if value is not None}
        for name in given.keys() - _SAMPLING - _WITHOUT_EFFECT:
            if given[name] != _NEUTRAL.get(name, False):
                raise InputError(f"an agent loop asks for {name}={given[name]!r}. It may set: {sorted(_SAMPLING)}")
        stop = given.get("stop", ())
        return replace(
            usual,
            **{name: given[name] for name in ("temperature", "top_p", "top_k") if name in given},
            max_tokens=max(1, given.get("max_tokens", given.get("max_new_tokens", usual.max_tokens))),
            stop=(stop,) if isinstance(stop, str) else tuple(stop),
            end_ids=(*usual.end_ids, *given.get("stop_token_ids", ())),
        )


def _add_row(live: LiveEpisode, output: AgentLoopOutput, server: _Server, messages: list[Message]) -> bool:
    """Adds a turn for each run of trained tokens, and returns whether the whole row was within the limits."""
    shared, episode, start = live.tree._shared, live.episode, len(output.prompt_ids)
    room = max(0, min(shared.limits.response, shared.limits.context - start))
    row, mask = [*output.prompt_ids, *output.response_ids[:room]], output.response_mask[:room]
    sampled, transcript = server.sampled_in(row), Transcript(shared.chat, shared.limits)
    turn = Turn(_prompt(live, output.prompt_ids, messages), None if episode.turns else messages)
    transcript.begin(turn)
    for is_trained, run in groupby(range(start, len(row)), lambda place: bool(mask[place - start])):
        places = list(run)
        ids = row[places[0] : places[-1] + 1]
        if is_trained:
            episode.turns.append(turn := Turn() if turn.observation else turn)
            tokens = [sampled.get(place) for place in places]
            # The loop has written these tokens, or changed their context. Only the trainer can tell their probability.
            episode.replayed |= None in tokens
            routing = server.routed.routing(row[: places[-1] + 1], len(ids), routed_tokens(episode.turns))
            transcript.add_action(turn, replace(_action(ids, [token for token in tokens if token]), routing=routing))
        elif turn.action:
            turn.observation, turn.reply = Segment("observation", ids), live.tree.decode(ids)
        else:
            transcript.add_action(turn, Segment("forced", ids))
    return len(output.response_ids) <= room


def _prompt(live: LiveEpisode, ids: list[int], messages: list[Message]) -> Segment:
    """The tree's own segment if it has these tokens, so that the group shares it."""
    usual = (live.tree.prompt(messages, tools) for tools in (None, ()))
    return next((prompt for prompt in usual if list(prompt.ids) == ids), Segment("prompt", ids))


def _action(ids: list[int], tokens: list[Token]) -> Segment:
    if len(tokens) < len(ids):
        return Segment("action", ids, [0.0] * len(ids))
    logprobs, entropies, versions = zip(*tokens, strict=True)
    return Segment("action", ids, list(logprobs), [] if None in entropies else list(entropies), min(versions))
