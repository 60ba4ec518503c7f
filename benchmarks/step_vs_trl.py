"""A whole training step of the demo's task, beside TRL's GRPOTrainer: the same model, batch, limits and float32.

TRL gets the micro-batch at which a short search finds it fastest. Both then train for five steps, and steps 2 to 5 are
paired. That is one run a side, whatever `repeats` is, as TRL's takes many minutes on two cores.
"""

import asyncio
import gc
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from statistics import fmean
from typing import Any

from transformers import TrainerCallback

from benchmarks import demo_run
from benchmarks.measure import Figures, ratios
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.recipe import Recipe

STEPS = 5
SEARCH_EPISODES = 16


def run(repeats: int) -> Figures:
    ours = demo_run.train(f"trainer.total_training_steps={STEPS}")[1:]
    recipe = load_recipe("demo")
    costs = search_micro_batch(partial(_seconds_an_episode, recipe, _Replays(recipe)), _episodes(recipe))
    micro_batch = min(costs, key=costs.__getitem__)
    seconds, tokens = _train_with_trl(recipe, micro_batch)
    unskipped = demo_run.train(f"trainer.total_training_steps={STEPS}", "agentic.skip_idle_work=false")[1:]
    figures: Figures = {}
    for name, lines in {"step_vs_trl": ours, "step_vs_trl_no_skipping": unskipped}.items():
        own = [line["time/step"] for line in lines]
        figures[name] = ratios(seconds, own) | {
            "ratio": sum(seconds) / sum(own),
            "baseline_micro_batch": micro_batch,
            "baseline_seconds_an_episode_by_micro_batch": costs,
            "baseline_sampled_tokens": fmean(tokens),
            "our_sampled_tokens": fmean(line["tokens/generated"] for line in lines),
        }
    return figures


def search_micro_batch(cost: Callable[[int], float], episodes: int) -> dict[int, float]:
    """The cost of each power of two up to `SEARCH_EPISODES`, and of larger ones for as long as the last was best."""
    costs: dict[int, float] = {}
    size = 1
    while episodes % size == 0 and (size <= SEARCH_EPISODES or costs[size // 2] == min(costs.values())):
        costs[size] = cost(size)
        size *= 2
    return costs


def _episodes(recipe: Recipe) -> int:
    return recipe.config.data.train_batch_size * recipe.config.actor_rollout_ref.rollout.n


def _seconds_an_episode(recipe: Recipe, rollouts: "_Replays", micro_batch: int) -> float:
    """Of TRL's forward and backward passes, which are all that the micro-batch changes."""
    episodes, ends = max(SEARCH_EPISODES, micro_batch), []

    class Clock(TrainerCallback):
        def on_pre_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
            ends.append(time.perf_counter())

    _run_trl(recipe, rollouts, Clock(), 1, episodes, micro_batch)
    return (ends[0] - rollouts.ended) / episodes


def _train_with_trl(recipe: Recipe, micro_batch: int) -> tuple[list[float], list[int]]:
    """Seconds and sampled tokens of each step after the first."""
    rollouts, ends = _Rollouts(recipe), []

    class Clock(TrainerCallback):
        def on_step_end(self, *args: Any, **kwargs: Any) -> None:
            ends.append(time.perf_counter())

    _run_trl(recipe, rollouts, Clock(), STEPS, _episodes(recipe), micro_batch)
    return [end - start for start, end in pairwise(ends)], rollouts.sampled_tokens[1:]


def _run_trl(
    recipe: Recipe, rollouts: "_Rollouts", clock: TrainerCallback, steps: int, episodes: int, micro_batch: int
) -> None:
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    gc.collect()  # The last trainer's model and optimiser.
    config, system = recipe.config, {"role": "system", "content": recipe.environments["default"].system_prompt}
    rows = [{"prompt": [system, *task.prompt], "answer": task.answer} for task in recipe.train_tasks]

    def correct(answer: list[str], last_turn: list[str], **_: Any) -> list[float]:
        manager = recipe.environments["default"].tool_manager
        return [float(manager.answer(text) == truth) for text, truth in zip(last_turn, answer, strict=True)]

    with tempfile.TemporaryDirectory() as folder:
        arguments = GRPOConfig(
            output_dir=folder,
            max_steps=steps,
            learning_rate=config.actor_rollout_ref.actor.optim.lr,
            lr_scheduler_type="constant",
            num_generations=config.actor_rollout_ref.rollout.n,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=episodes // micro_batch,
            max_completion_length=config.data.max_response_length,
            model_init_kwargs={"dtype": "float32"},
            gradient_checkpointing=False,
            use_cpu=True,
            bf16=False,
            beta=0.0,
            report_to="none",
            save_strategy="no",
        )
        GRPOTrainer(
            config.actor_rollout_ref.model.path,
            reward_funcs=correct,
            args=arguments,
            train_dataset=Dataset.from_list(rows),
            rollout_func=rollouts,
            callbacks=[clock],
        ).train()


class _Rollouts:
    """The demo's episodes as TRL's `rollout_func`: one batched `generate` a turn, for the episodes still live."""

    def __init__(self, recipe: Recipe) -> None:
        self._environment = recipe.environments["default"]
        self.sampled_tokens: list[int] = []

    def __call__(self, prompts: list, trainer: Any) -> dict[str, Any]:
        tokenizer, calculator = trainer.processing_class, self._environment.tools[0]
        starts = [tokenizer.apply_chat_template(p, add_generation_prompt=True, return_dict=False) for p in prompts]
        responses: list[list[int]] = [[] for _ in prompts]
        masks: list[list[int]] = [[] for _ in prompts]
        last_turn, live = [""] * len(prompts), list(range(len(prompts)))
        for turn in range(self._environment.max_turns):
            samples = self._generate(trainer, [starts[index] + responses[index] for index in live]) if live else []
            calling = []
            for index, sample in zip(live, samples, strict=True):
                responses[index] += sample
                masks[index] += [1] * len(sample)
                text = last_turn[index] = tokenizer.decode(sample)
                call, closed, overshoot = text.partition("</calc>")
                if closed and turn + 1 < self._environment.max_turns:
                    result = asyncio.run(calculator.run(call.rpartition("<calc>")[2]))  # type: ignore[attr-defined]
                    reply = f"<result>{getattr(result, 'text', result)}</result>".removeprefix(overshoot)
                    observation = tokenizer.encode(reply, add_special_tokens=False)
                    responses[index] += observation
                    masks[index] += [0] * len(observation)
                    calling.append(index)
            live = calling
        self.sampled_tokens.append(sum(map(sum, masks)))
        output = {"prompt_ids": starts, "completion_ids": responses, "logprobs": None}
        return output | {"env_mask": masks, "last_turn": last_turn}

    def _generate(self, trainer: Any, contexts: list[list[int]]) -> list[list[int]]:
        import torch

        tokenizer, stops = trainer.processing_class, ("</calc>", "</answer>")
        batch = tokenizer.pad({"input_ids": contexts}, padding_side="left", return_tensors="pt")
        width = batch["input_ids"].shape[1]
        ends: dict[int, int] = {}

        def finished(ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
            for row, sample in enumerate(ids[:, width:].tolist()):
                if sample[-1] == tokenizer.eos_token_id or any(stop in tokenizer.decode(sample) for stop in stops):
                    ends.setdefault(row, len(sample))
            return torch.tensor([row in ends for row in range(len(ids))])

        settings = {
            "do_sample": True,
            "temperature": 1.0,
            "top_k": 0,
            "use_cache": True,
            "stopping_criteria": [finished],
        }
        with torch.no_grad():
            ids = trainer.model.generate(**batch, max_new_tokens=self._environment.max_turn_tokens, **settings)
        return [sample[: ends.get(row)] for row, sample in enumerate(ids[:, width:].tolist())]


class _Replays(_Rollouts):
    """Samples each batch of prompts once, so that every micro-batch is tried on the same episodes."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._known: dict[str, dict[str, Any]] = {}
        self.ended = 0.0

    def __call__(self, prompts: list, trainer: Any) -> dict[str, Any]:
        if (key := repr(prompts)) not in self._known:
            self._known[key] = super().__call__(prompts, trainer)
        self.ended = time.perf_counter()
        return dict(self._known[key])
