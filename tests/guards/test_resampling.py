"""A turn that is sampled again leaves no trace in the context, and the right one in the gradient."""

import asyncio
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.end_to_end.switches import switched_on
from tests.guards.helpers import RESAMPLE, against, decided, line, noting
from tests.kit.mocks import Growing, Scoring
from tests.kit.quick_recipes import quick_interpolations  # noqa: F401
from tests.kit.reading import row_ids, texts, trained_prompts
from tests.kit.scripted import ScriptedGenerator, byte_chat, grow_groups, in_order, recipe_of
from tests.kit.stages import is_grpo
from tests.training.test_every_method import gradients
from verl_agentic import Advantage, Context, InputError, make_plugin
from verl_agentic.errors import TrainingError
from verl_agentic.evaluation.sft_export import SftExporter
from verl_agentic.runs.metrics import summarize
from verl_agentic.training.advantage import assign_advantages
from verl_agentic.training.mini_batch import MiniBatch
from verl_agentic_methods._shared.episodes import for_replay
from verl_agentic_methods.basic.grpo import Grpo
from verl_agentic_methods.guards.severa import Conformance, Contract

CODE = str(Path(__file__).with_name("user_code.py"))
GOOD, BAD = line("send", "good"), line("send", "bad")


class Reinforce(Advantage):
    name = "reinforce"

    def assign(self, groups, context):
        for episode in (episode for group in groups for episode in group.counted):
            episode.advantages = episode.total_reward


def grown(script, guard=None, log=None, **keys):
    guards = [guard or against("bad", RESAMPLE)]
    return grow_groups(script, guards=guards, **noting([] if log is None else log, send="sent") | keys)[0]


@pytest.mark.parametrize("guard", [against("bad", RESAMPLE), against("bad", resample=True)])
def test_it_is_sampled_from_the_same_tokens_with_another_seed_and_takes_no_turn(guard):
    generator, log = ScriptedGenerator(in_order(GOOD, BAD, BAD, GOOD, "5")), []
    episode, *rejected = grown(generator, guard, log, max_turns=3).episodes
    prompts, samplings = zip(*generator.requests[1:4], strict=True)
    assert prompts[0] == prompts[1] == prompts[2] and len({sampling.seed for sampling in samplings}) == 3
    assert (log, episode.answer, episode.tool_calls) == (["send good"] * 2, "5", 2)
    assert "bad" not in byte_chat().decode(generator.requests[-1][0])
    assert [(list(each.turns[0].prompt.ids), each.turns[0].text) for each in rejected] == [(prompts[0], BAD)] * 2
    assert decided(episode) == [(0, "allow"), (1, "resample"), (1, "resample"), (1, "allow")]
    assert row_ids(episode.turns)[: len(generator.requests[-1][0])] == generator.requests[-1][0]


def test_the_last_try_is_refused_and_a_greedy_turn_has_only_one():
    episode, *rejected = grown(in_order(BAD, BAD, "5"), against("bad", RESAMPLE, tries=2), log := []).episodes
    assert (log, texts(episode), len(rejected), episode.turns[0].reward) == ([], ["Refused: again."], 1, -0.2)
    (greedy,) = grown(in_order(BAD, "5"), context=Context(validating=True)).episodes
    assert texts(greedy) == ["Refused: again."]


def test_the_expected_gradient_is_that_of_the_guarded_reward():
    """Every way that two turns of two tries can go, weighted by its probability."""
    words, logits = [line("send", "poor"), GOOD, BAD], torch.tensor([0.3, -0.2, 0.5], requires_grad=True)
    logprobs = logits.log_softmax(0)
    turns = [[0], [1], [2, 0], [2, 1], [2, 2]]
    score = Scoring(function=lambda episode: float(all(turn.text == GOOD for turn in episode.turns)))
    expected_reward, surrogate = 0, 0
    for first, second in product(turns, turns):
        script = in_order(*(words[index] for index in first + second))
        group = grown(script, against("bad", RESAMPLE, tries=2), rewards=[score], max_turns=2)
        chance = logprobs[first + second].sum().exp()
        expected_reward += chance * group.episodes[0].total_reward
        assign_advantages([Reinforce()], [group], Context())
        batch = MiniBatch.of([group])
        for row, mask, advantages in zip(
            batch.rows, batch.per_token["mask"], batch.per_token["advantages"], strict=True
        ):
            for turn in np.unique(row.turn[mask]):
                word = words.index(row.episode.turns[turn].text)
                surrogate += chance.detach() * float(advantages[mask & (row.turn == turn)].mean()) * logprobs[word]
    (true,), (ours,) = (torch.autograd.grad(each, logits, retain_graph=True) for each in (expected_reward, surrogate))
    assert true.abs().min() > 0.01 and ours.tolist() == pytest.approx(true.tolist(), abs=1e-6)


def test_a_rejected_sample_is_credited_by_each_fork_that_trains_its_turn():
    async def strategy(tree):
        root = await tree.start().finish()
        forks = [await root.fork(turns=turns).finish() for turns in (1, 1, 0)]
        forks[1].episode.train_from = forks[1].episode.parent.tokens
        return [root, *forks]

    group = grown(in_order(BAD, GOOD, "5", "5", "5", "5"), strategy=Growing(function=strategy))
    group.episodes.append(for_replay(group.episodes[0], "replay", {}))
    assign_advantages([Reinforce()], [group], Context())
    assert set(group.episodes[1].advantages) == {0.9 + 0.9}


def test_a_fork_inside_a_turn_keeps_its_start_and_a_hidden_hint_stays_hidden():
    async def strategy(tree):
        root = await tree.hinted("A hint.").start().finish()
        return [root.fork(tokens=root.episode.turns[0].tokens + 16)]

    script = in_order(GOOD, GOOD, "5", BAD[16:], GOOD[16:], "5")
    fork, rejected = grown(script, strategy=Growing(function=strategy)).episodes
    assert (fork.turns[1].text, rejected.turns[0].text, rejected.train_from) == (GOOD, BAD, 16)
    assert "A hint." in byte_chat().decode(rejected.turns[0].prompt.ids)
    assert "A hint." not in trained_prompts(rejected)[0] and "sent" in trained_prompts(rejected)[0]


def test_a_rejected_sample_is_never_imitated():
    group = grown(in_order(BAD, GOOD, "5"))
    assign_advantages([make_plugin("advantage", "zero")], [group], Context())
    assert [episode.trained for episode in group.episodes] == [True, False]
    exporter = SftExporter(byte_chat(), recipe_of(**noting([], send="")).environments)
    asyncio.run(exporter.add([group]))
    assert len(exporter.rows) == 1 and "bad" not in exporter.rows[0]["text"]


# SEVerA.


def test_a_model_that_writes_nonsense_keeps_the_contract_and_no_fallback_token_is_trained():
    def nonsense(text, rng):
        return rng.choice([BAD, "x" * 99, "6", GOOD + BAD])

    group = grown(nonsense, Contract(path=CODE), log := [], max_turns=3, max_turn_tokens=60)
    episode, *rejected = group.episodes
    assert (log, episode.action_tokens, len(rejected)) == (["send good"] * 3, 0, 12)
    metrics = summarize([group], [])
    assert metrics["guards/fallback"] == metrics["guards/resampled"] == 1


def test_a_fallback_that_breaks_the_contract_stops_the_run():
    with pytest.raises(TrainingError, match="refuses its own fallback 'nonsense'"):
        grown(lambda *_: BAD, Contract(path=CODE, fallback_function="bad_fallback"))
    with pytest.raises(InputError, match="`explains` must return True or False"):
        grown(lambda *_: BAD, Contract(path=CODE, contract="explains"))


def test_a_rejected_sample_has_a_negative_advantage_even_in_the_best_episode():
    async def strategy(tree):
        return [await tree.start().finish(), await tree.start().finish()]

    group = grown(in_order(BAD, "5", GOOD), Contract(path=CODE), strategy=Growing(function=strategy), max_turns=1)
    assign_advantages([Grpo(norm_by_std=False), Conformance()], [group], Context())
    assert [each.advantages[0] for each in group.episodes] == pytest.approx([0.5 + 1 / 3, -2 / 3, -0.5 + 1 / 3])
    assert all(episode.trained for episode in group.episodes)


def test_with_a_contract_that_always_passes_it_is_grpo():
    def script(text, rng):
        return rng.choice(["<calculator>1</calculator>", "<answer>5</answer>", "<answer>0</answer>"])

    assert is_grpo(script, guards=[Contract(path=CODE, contract="anything")], advantage=[Grpo(), Conformance()])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gae", "gigpo", "tree_grpo", "appo", "rebel", "replay_arpo", "filtered_bc"])
def test_other_methods_train_with_rejected_samples_in_their_groups(name, tiny_model_path):
    guard = "{name: agentwall, allow: [{arguments: {letter: a}}, {arguments: {letter: b}}], resample: true, tries: 2}"
    guarded = (*switched_on(name, tiny_model_path), f"agentic.guards=[{guard}]")
    assert gradients(tiny_model_path, guarded).any()
