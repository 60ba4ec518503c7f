"""Our estimators and losses as functions in verl's registries, for `python -m verl.trainer.main_ppo`.

verl finds them through `verl_agentic_stock`. A plugin that reads more than verl passes is refused, so that no result
is silently wrong.
"""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from verl.trainer.config import AlgoConfig
from verl.workers.config import ActorConfig

from verl_agentic.episode import Episode, Group, Segment, Turn
from verl_agentic.errors import InputError, TrainingError
from verl_agentic.plugin.base import Context, Need, Plugin
from verl_agentic.plugin.choices import build_plugin
from verl_agentic.plugin.registry import Registry
from verl_agentic.recipe.files import BUNDLED, RecipeFiles
from verl_agentic.training.advantage import Advantage
from verl_agentic.training.loss import Loss, LossBatch, reported_metrics, with_defaults

_ESTIMATOR_KEYS = {"norm_by_std": ["norm_adv_by_std_in_grpo"], "gamma": ["gamma"], "lam": ["lam"]}
_LOSS_KEYS = {
    "clip_low": ["clip_ratio_low", "clip_ratio"],
    "clip_high": ["clip_ratio_high", "clip_ratio"],
    "clip_c": ["clip_ratio_c"],
    "agg": ["loss_agg_mode"],
}
"""verl's keys for each parameter. The first that is off its default sets it."""
_HOOKS = {
    "after_step": "it keeps state between steps",
    "after_validation": "it keeps state between steps",
    "annotate": "it reads whole groups",
    "prepare": "it reads whole mini-batches",
}
_TRIAL_MASK = torch.tensor([[1, 1, 0, 1, 0, 1], [1, 0, 1, 1, 0, 0], [1, 1, 1, 0, 0, 0], [1, 0, 0, 1, 1, 0]])

_registry = cache(Registry)


@cache
def find(kind: str, call: str) -> Callable[..., Any]:
    """`call` is a name, or one with parameters, such as `spo(epsilon=0.3)`. Raises InputError if it cannot run."""
    plugin: Any = build_plugin(_registry(), kind, _choice(call), f"agentic.{call}")
    if reason := _why_unfit(plugin):
        raise _refusal(plugin, reason)
    # verl looks a name up before it has a batch. A trial on a made-up one refuses most unfit plugins that early.
    values = torch.linspace(-1, 0, _TRIAL_MASK.numel()).view_as(_TRIAL_MASK)
    if kind == "advantage":
        estimator = EstimatorFunction(plugin)
        estimator(values * _TRIAL_MASK, _TRIAL_MASK, [0] * len(values))
        return estimator
    with _refusing(plugin):
        plugin.compute(_batch(values, values, values + 0.5, _TRIAL_MASK, {}, "token-mean", horizon=1))
    return LossFunction(plugin)


@dataclass(frozen=True)
class EstimatorFunction:
    """An `Advantage` with the signature of verl's estimators."""

    plugin: Advantage

    def __call__(
        self, token_level_rewards: Tensor, response_mask: Tensor, index: Sequence[Any], config: Any = None, **_: Any
    ) -> tuple[Tensor, Tensor]:
        plugin = _with_keys(self.plugin, config, AlgoConfig, _ESTIMATOR_KEYS)
        mask = response_mask.bool().cpu().numpy()
        episodes = _as_episodes(token_level_rewards.double().cpu().numpy(), mask)
        with _refusing(plugin):
            plugin.assign(_as_groups(episodes, list(np.asarray(index))), _Context())
        if not all(episode.trained and not episode.train_from for episode in episodes):
            raise _refusal(plugin, "it masks tokens")
        values = np.zeros(mask.shape)
        values[mask] = np.concatenate([episode.advantages for episode in episodes])
        if not np.isfinite(values).all():
            raise TrainingError(f"the {plugin} gave advantages that are not finite")
        advantages = torch.from_numpy(values).to(token_level_rewards)
        return advantages, advantages


@dataclass(frozen=True)
class LossFunction:
    """A `Loss` with the signature of verl's policy losses."""

    plugin: Loss

    def __call__(
        self,
        old_log_prob: Tensor,
        log_prob: Tensor,
        advantages: Tensor,
        response_mask: Tensor,
        loss_agg_mode: str = "token-mean",
        config: Any = None,
        rollout_is_weights: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, float]]:
        plugin = _with_keys(self.plugin, config, ActorConfig, _LOSS_KEYS)
        whole = getattr(config, "global_batch_info", None) or {}
        totals = {"tokens": whole.get("batch_num_tokens"), "episodes": whole.get("global_batch_size")}
        extras = {name: torch.tensor(total, device=log_prob.device) for name, total in totals.items() if total}
        if rollout_is_weights is not None:
            extras["rollout_is_weights"] = rollout_is_weights
        horizon = whole.get("loss_scale_factor") or 0
        batch = _batch(log_prob.float(), old_log_prob, advantages, response_mask, extras, loss_agg_mode, horizon)
        with _refusing(plugin):
            loss = plugin.weight * plugin.compute(batch)
        # verl averages gradients over ranks, and these metrics over micro-batches too.
        own_share = float(batch.mask.sum().clamp(min=1) / batch["tokens"])
        metrics = {f"actor/{name}": float(value) / own_share for name, value in reported_metrics(batch).items()}
        return loss * whole.get("dp_size", 1), metrics


def _batch(
    logprobs: Tensor, old: Tensor, advantages: Tensor, mask: Tensor, extras: dict, aggregation: Any, horizon: float
) -> LossBatch:
    given = {"logprobs": logprobs, "old_logprobs": old, "advantages": advantages, "mask": mask}
    arrays = with_defaults(given | extras)
    del arrays["group"]  # verl doesn't tell a loss which rows belong together.
    return _Batch(arrays, aggregation, horizon)


def _choice(call: str) -> dict[str, Any]:
    name, bracket, arguments = call.partition("(")
    try:
        parsed: Any = ast.parse(f"f({arguments if bracket else ')'}", mode="eval").body
        if not parsed.args:
            return {keyword.arg: ast.literal_eval(keyword.value) for keyword in parsed.keywords} | {"name": name}
    except (SyntaxError, ValueError, AttributeError):
        pass
    raise InputError(f"agentic.{call}: write parameters as in agentic.spo(epsilon=0.3), with Python's literals")


def _with_keys(plugin: Any, config: Any, defaults: type, keys: Mapping[str, Sequence[str]]) -> Any:
    """The plugin with its parameters set from verl's keys, except those that the name's brackets have set."""
    changes = {}
    for parameter in (keys.keys() & type(plugin).model_fields.keys()) - plugin.model_fields_set:
        for key in reversed(keys[parameter]):
            if (value := getattr(config, key, None)) not in (None, getattr(defaults, key)):
                changes[parameter] = value
    return plugin.model_copy(update=changes)


def _why_unfit(plugin: Plugin) -> str | None:
    if plugin.name.startswith("verl."):
        return f"it is verl's own, named {plugin.name.removeprefix('verl.')} there"
    if getattr(plugin, "transforms", False):
        return "it changes another estimator's advantages"
    base = Loss if isinstance(plugin, Loss) else Advantage
    for hook, reason in _HOOKS.items():
        if hasattr(base, hook) and getattr(type(plugin), hook) is not getattr(base, hook):
            return reason
    if needs := plugin.needs() - ({Need.OLD_LOGPROBS} if base is Loss else set()):
        return f"it needs {', '.join(sorted(needs))}, which verl doesn't pass"
    return "it needs top-k entropy, which verl doesn't pass" if plugin.entropy_top_k() else None


@contextmanager
def _refusing(plugin: Plugin) -> Iterator[None]:
    try:
        yield
    except NotPassed as missing:
        raise _refusal(plugin, f"it reads {missing}, which verl doesn't pass") from None


def _refusal(plugin: Plugin, reason: str) -> InputError:
    is_method = plugin.name in RecipeFiles([BUNDLED, *_registry().recipe_folders]).names("method")
    choice = f"method={plugin.name}" if is_method else f"agentic.{plugin.kind}.name={plugin.name}"
    return InputError(
        f"The {plugin} cannot run in verl's own trainer: {reason}. Use: verl-agentic train RECIPE {choice}"
    )


class NotPassed(BaseException):
    """A plugin read something that verl doesn't pass. No plugin's `except Exception` may hide it."""


def _restricted(base: Any, owner: str, *shown: str) -> Any:
    """A subclass of a dataclass whose other fields take any value, and raise when they are read."""

    def hidden(name: str) -> property:
        def read(_: object) -> NoReturn:
            raise NotPassed(f"{owner}'s `{name}`")

        return property(read, lambda *_: None)

    return type(base.__name__, (base,), {name: hidden(name) for name in base.__dataclass_fields__ if name not in shown})


_Context = _restricted(Context, "the run", "validating", "metrics")
_Group = _restricted(Group, "a group", "episodes", "failed")
_Episode = _restricted(Episode, "an episode", "id", "turns", "reward", "counted", "trained", "train_from", "arrays")
_Turn = _restricted(Turn, "a turn", "action", "observation", "reward", "signals")
_Segment = _restricted(Segment, "a segment", "kind", "ids")


class _Tokens:
    """Stands for token ids, of which only the number is known."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> NoReturn:
        raise NotPassed("token ids")


def _as_episodes(rewards: np.ndarray, mask: np.ndarray) -> list[Episode]:
    """An episode for each row, with a turn for each run of sampled tokens."""
    episodes = []
    for row, (by_position, sampled) in enumerate(zip(rewards, mask, strict=True)):
        # The outcome lies on the last token, which may be an observation's. What lies before it is a KL penalty.
        earlier = by_position[sampled]
        earlier[-1:] = 0
        episode = _Episode(str(row), list(_turns(sampled)), reward=float(by_position.sum() - earlier.sum()))
        if earlier.any():
            episode.arrays["token_rewards"] = earlier
        episodes.append(episode)
    return episodes


def _as_groups(episodes: Sequence[Episode], index: Sequence[Any]) -> list[Group]:
    """Groups the episodes by verl's index. The groups of verl's padding rows have no token, and are left out."""
    members = defaultdict(list)
    for key, episode in zip(index, episodes, strict=True):
        members[key].append(episode)
    return [_Group(None, own) for own in members.values() if any(episode.turns for episode in own)]


def _turns(sampled: np.ndarray) -> Iterator[Turn]:
    edges = np.flatnonzero(np.diff(sampled, prepend=False, append=False)).tolist()
    for start, end, following in zip(edges[::2], edges[1::2], [*edges[2::2], None], strict=False):
        observation = _Segment("observation", _Tokens(following - end)) if following else None
        yield _Turn(action=[_Segment("action", _Tokens(end - start))], observation=observation)


class _Batch(LossBatch):
    """A batch with only what verl passes to a loss. A `horizon` of 0 means that verl gave none."""

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise NotPassed(f"`{name}`")
        return super().__getitem__(name)

    def __contains__(self, name: str) -> bool:
        if name in ("rollout_logprobs", "reward", "group"):  # Our trainer always has these.
            raise NotPassed(f"`{name}`")
        return super().__contains__(name)

    @property
    def horizon(self) -> float:
        if not self._horizon:
            raise NotPassed("the longest response's length (actor.loss_scale_factor can give it)")
        return self._horizon

    @horizon.setter
    def horizon(self, value: float) -> None:
        self._horizon = value
