"""Each release's run goes on in the real trainer, from a copy at another path."""

import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.release.helpers import CHECKPOINT, RUN, described
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.folder import RunFolder
from verl_agentic.runs.marker import read_marker

pytestmark = pytest.mark.slow


def adam_steps(moments):
    return {int(each["step"]) for each in moments.values()}


def test_it_trains_one_more_step_with_all_that_it_had(project):
    folder, before = RunFolder(RUN), read_marker(CHECKPOINT)
    lines = folder.read_metrics()
    command = [sys.executable, "-m", "verl_agentic", "train", folder.recipe, "trainer.total_training_steps=3"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0 and "Resuming after step 2." in result.stdout, result.stdout + result.stderr
    *kept, last = folder.read_metrics()
    assert kept == lines and last["step"] == 3 and folder.checkpoint_steps() == [2, 3]

    # The place in the tasks: three steps are one epoch.
    groups = [group for step in (1, 2, 3) for group in read_groups(folder.episode_file(step, validating=False))]
    assert sorted(group.task.id for group in groups) == [f"default/train/{number}" for number in range(6)]

    # The weights: the step sampled from the model that the release had exported.
    episode = groups[-1].episodes[1]
    turn = episode.turns[0]
    ids = torch.tensor([*turn.prompt.ids, *(token for segment in turn.action for token in segment.ids)])
    with torch.no_grad():
        logprobs = AutoModelForCausalLM.from_pretrained("exported")(ids[None, :-1]).logits[0].log_softmax(-1)
    expected = logprobs.gather(1, ids[1:, None])[-turn.action_tokens :, 0]
    assert turn.logprobs == pytest.approx(expected.numpy(), abs=1e-4) and turn.action[-1].weight_version == 2

    # Both optimisers.
    assert adam_steps(torch.load(folder.checkpoint(3) / "actor/optim_world_size_1_rank_0.pt")["state"]) == {3}
    (old,), (new,) = (folder.checkpoint(step).glob("trained_models/*.pt") for step in (2, 3))
    (updates,) = adam_steps(torch.load(old)["moments"])
    assert adam_steps(torch.load(new)["moments"]) == {updates + ("oprl/grad_norm" in last)}

    # The KL coefficient, the user's state and the skill bank.
    after = read_marker(folder.checkpoint(3))
    assert last["actor/reward_kl_penalty_coeff"] == pytest.approx(before.kl_coefficient) != 0.01
    assert episode.labels["steps_seen"] == [1, 2] and after.states["diary"]["steps"] == [1, 2, 3]
    assert after.states["diary"]["_kept"].pop((3, "first"))[0] == groups[-2].task
    assert described(after.states["diary"]["_kept"]) == described(before.states["diary"]["_kept"])
    learned, skills = (
        {skill["text"] for skill in each.states["slea_rl"]["skills"].values()} for each in (before, after)
    )
    assert "Toss once." in learned and len(learned) > 4 and learned <= skills
