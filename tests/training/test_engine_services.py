"""What the engine gives a loss beyond the sampled tokens' scores, against a plain transformers forward pass."""

import numpy as np
import pytest

from tests.end_to_end.test_equals_verl import ACTOR, Bench, relative_error
from tests.kit.episodes import random_groups
from verl_agentic import Need, Segment
from verl_agentic.training.rows import rows_of
from verl_agentic_methods.basic.ppo_clip import PpoClip
from verl_agentic_methods.rewards.tool_r1 import QUEUED

pytestmark = pytest.mark.slow

PACKED_AND_NOT = pytest.mark.parametrize("packed", ["agentic.pack_trees=true", "agentic.pack_trees=false"])


@pytest.fixture(scope="module")
def bench(tiny_model_path):
    return Bench(tiny_model_path, tiny_model_path)


@pytest.fixture(scope="module")
def model(tiny_model_path):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(tiny_model_path)


def episodes_of(groups):
    return [episode for group in groups for episode in group.episodes]


def forward(model, episode, prompt=None, temperature=1.0):
    """The distribution before each response token, that token's log-probability, and whether it was sampled."""
    import torch

    segments = [segment for turn in episode.turns for segment in turn.segments]
    prompt, response = (prompt or episode.turns[0].prompt).ids, [token for s in segments for token in s.ids]
    logits = model(torch.tensor([[*prompt, *response]])).logits[0, len(prompt) - 1 : -1]
    everything = (logits / temperature).log_softmax(-1)
    sampled = torch.tensor([segment.kind == "action" for segment in segments for _ in segment.ids])
    return everything, everything[range(len(response)), response], sampled


def gradient_of(model, loss):
    import torch

    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.parametrize("overrides", [[], ["agentic.pack_trees=false"]], ids=str)
def test_a_row_trained_after_another_prompt_keeps_its_old_logprobs(bench, model, overrides):
    groups = random_groups()
    for episode in episodes_of(groups)[::2]:
        episode.turns[0].trained_prompt = Segment("prompt", episode.turns[0].prompt.ids[:2])
    unclipped = ["agentic.loss.clip_low=1", "agentic.loss.clip_high=1e9", "agentic.loss.clip_c=null"]
    bench.ours(bench.recipe(*unclipped, *overrides), groups)
    loss = 0
    for episode in episodes_of(groups):
        _, old, sampled = forward(model, episode)
        _, new, _ = forward(model, episode, episode.turns[0].trained_prompt)
        assert episode.array("old_logprobs") == pytest.approx(old[sampled].tolist(), abs=1e-4)
        loss -= episode.advantages[0] * (new - old.detach())[sampled].exp().sum()
    expected = gradient_of(model, loss / sum(episode.action_tokens for episode in episodes_of(groups)))
    assert relative_error(bench.gradients[0], expected) < 1e-4


def test_kl_in_the_reward_compares_policy_and_reference_after_one_prompt(bench):
    """The bench's two are the same model, so any penalty would be the hint's effect."""
    groups = random_groups()
    for episode in episodes_of(groups)[::2]:
        episode.turns[0].trained_prompt = Segment("prompt", episode.turns[0].prompt.ids[:2])
    bench.ours(bench.recipe("algorithm.use_kl_in_reward=true", "algorithm.kl_ctrl.kl_coef=1"), groups)
    hinted = groups[0].episodes[0]
    assert hinted.array("old_logprobs") != pytest.approx(hinted.array("ref_logprobs"), abs=1e-2)
    for episode in episodes_of(groups):
        assert episode.array("token_rewards") == pytest.approx(0, abs=1e-4)


def test_a_loss_prepares_with_the_current_logprobs_of_a_replay_that_keeps_its_old_ones(bench, model):
    seen = []

    class Reading(PpoClip):
        def needs(self):
            return {Need.CURRENT_LOGPROBS}

        def prepare(self, batch):
            seen.append(batch.logprobs[0][batch["actions"][0]].tolist())
            return {}

    groups, recipe = random_groups(), bench.recipe("agentic.selectors=[{name: tool_r1, group_size: 8}]")
    replay = groups[0].episodes[0]
    replay.replayed = replay.labels[QUEUED] = True
    recipe.loss = recipe.source["loss"] = [Reading()]
    bench.ours(recipe, groups)
    _, current, sampled = forward(model, replay)
    assert replay.array("old_logprobs") != pytest.approx(current[sampled].tolist(), abs=1e-2)
    assert seen[0] == pytest.approx(current[sampled].tolist(), abs=1e-4)


@pytest.mark.parametrize("correction", ["bypass_mode=true", "rollout_is=token"])
def test_a_stale_episodes_own_logprobs_are_never_read(bench, model, correction):
    groups = random_groups()
    replayed, fresh = groups[0].episodes[:2]
    replayed.replayed = True
    for turn in replayed.turns:
        turn.action = [Segment("action", turn.action[0].ids)]
    bench.ours(bench.recipe(f"algorithm.rollout_correction.{correction}"), groups)
    _, old, sampled = forward(model, replayed)
    assert replayed.array("old_logprobs") == pytest.approx(old[sampled].tolist(), abs=1e-4)
    if "bypass" in correction:
        assert fresh.array("old_logprobs") == pytest.approx(np.concatenate([turn.logprobs for turn in fresh.turns]))
    else:
        assert set(replayed.array("rollout_is_weights")) == {1} != set(fresh.array("rollout_is_weights"))


def with_predictions(groups):
    """Each observation but its first token is predicted, and each episode ends with one."""
    for episode in episodes_of(groups):
        episode.turns[-1].observation = Segment("observation", [7, 8, 9])
        for turn in episode.turns:
            turn.predicted_positions = tuple(range(1, len(turn.observation.ids)))
    return groups


@PACKED_AND_NOT
def test_predicted_observations_are_trained_and_enter_no_other_term(bench, model, packed):
    regularised = [packed, f"{ACTOR}.entropy_coeff=0.1", f"{ACTOR}.ppo_max_token_len_per_gpu=80"]
    bench.ours(bench.recipe(*regularised), random_groups())
    (base,) = bench.gradients
    groups = with_predictions(random_groups())
    bench.ours(bench.recipe("method=paw", "agentic.loss.1.select_fraction=1", *regularised), groups)
    loss = kept = 0
    for group in groups:
        weight = 1 - np.mean([episode.reward for episode in group.episodes])
        for episode in group.episodes:
            _, logprobs, sampled = forward(model, episode)
            chances = logprobs[1:][~sampled[1:] & ~sampled[:-1]].exp()
            loss, kept = loss + weight * (1 - chances[chances <= 0.2]).sum(), kept + len(chances)
    assert relative_error(bench.gradients[0] - base, gradient_of(model, loss / kept)) < 2e-3


@PACKED_AND_NOT
def test_a_loss_gets_the_policys_logprobs_at_a_teachers_ids(bench, model, packed):
    import torch

    groups, random = with_predictions(random_groups()), np.random.default_rng(0)
    for episode in episodes_of(groups)[1:]:
        shape = (episode.action_tokens, 2, 6)
        ids, logits = random.integers(256, size=shape), random.normal(size=shape)
        episode.tables = {"candidate_ids": ids, "teacher_logits": logits, "confidences": np.full(shape[:2], np.nan)}
    settings = ["agentic.loss.beta=0", "agentic.loss.agg=token-sum", "actor_rollout_ref.rollout.temperature=0.7"]
    teacher = f"agentic.signals.0.models=[{bench.path}]"
    recipe = bench.recipe("method=mad_opd", teacher, packed, f"{ACTOR}.ppo_max_token_len_per_gpu=80", *settings)
    metrics = bench.ours(recipe, groups)
    loss = 0
    for episode in episodes_of(groups)[1:]:
        everything, _, sampled = forward(model, episode, temperature=0.7)
        ids, logits = (torch.tensor(episode.tables[name]) for name in ("candidate_ids", "teacher_logits"))
        student = everything[sampled].gather(1, ids.flatten(1)).view_as(ids).log_softmax(-1)
        loss += (logits.softmax(-1) * (logits.log_softmax(-1) - student)).sum() / 2
    assert ("actor/packed_tokens" in metrics) == packed.endswith("true")
    assert metrics["actor/loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert relative_error(bench.gradients[0], gradient_of(model, loss)) < 1e-4


def test_fillers_and_an_empty_micro_batch_carry_tables_too(bench):
    """As on a rank that has fewer rows than the others."""
    from verl.utils import tensordict_utils as tu

    from verl_agentic.adapter.engine.batch import EngineCalls, read_table
    from verl_agentic.adapter.packed.micro_batches import micro_batch
    from verl_agentic.training.mini_batch import MiniBatch

    groups = with_predictions(random_groups(tasks=1, episodes=2))
    for episode in episodes_of(groups):
        episode.tables["x"] = np.arange(episode.action_tokens * 3).reshape(-1, 3)
    data = EngineCalls(3, 2, False, 1.0).for_update(MiniBatch.of(groups)).get()
    assert len(data) == 6
    assert len(read_table(data, "x")) == sum(row.actions.sum() for row in rows_of(groups))
    assert read_table(tu.index_select_tensor_dict(data, [4, 5]), "x").shape == (0, 3)
    assert read_table(micro_batch(data, []), "x").shape == (0, 3)
