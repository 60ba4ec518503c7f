"""What a supervised phase reads, and the loss that the real engine gives it."""

import asyncio

import numpy as np
import pytest
import torch

from tests.kit.engines import cpu_worker, methods_of
from tests.kit.episodes import episode
from tests.kit.scripted import CALCULATOR, RIGHT, WRONG, byte_chat, grow_groups, in_order
from tests.kit.stages import run_of, shaped
from tests.supervised.conftest import conversation
from verl_agentic import InputError, SideModel
from verl_agentic.cli.evaluation import export_sft
from verl_agentic.evaluation.diversity import most_diverse
from verl_agentic.runs.episodes import write_groups
from verl_agentic.training.rows import rows_of
from verl_agentic.training.step import train_step
from verl_agentic_methods.rewards.format_gate import FormatGate

pytestmark = pytest.mark.slow

CALL = "<calculator>2+3</calculator>"


def imitated(project, files, *overrides, **keys):
    phases = [{"name": "warm", "demonstrations": files, **keys}]
    tasks = project.plan(*overrides, phases=phases).phase_recipes[0].train_tasks
    rows = rows_of(task.group() for task in tasks)
    return [byte_chat().decode(row.ids[row.prompt_length :][row.trained].tolist()) for row in rows]


@pytest.mark.parametrize("packs", [True, False])
def test_the_loss_and_its_gradient_equal_those_of_transformers(project, packs):
    from transformers import AutoModelForCausalLM

    from verl_agentic.adapter.engine.verl_engine import VerlEngine

    overrides = ["actor_rollout_ref.rollout.temperature=0.5", "actor_rollout_ref.actor.entropy_coeff=0.1"]
    phase = project.plan(f"agentic.pack_trees={packs}", *overrides).phase_recipes[0]
    workers = methods_of(cpu_worker(project.model))
    object.__setattr__(workers, "policy_forward", None)  # No pass is made but the update's.
    groups, metrics = train_step(run_of(phase, None, phase.train_tasks, VerlEngine(phase, workers)), 1)

    rows = rows_of(groups)
    ids = [torch.tensor(row.ids) for row in rows]
    labels = [
        each.where(torch.tensor(np.pad(row.trained, (row.prompt_length, 0))), -100)
        for each, row in zip(ids, rows, strict=True)
    ]
    pad, model = torch.nn.utils.rnn.pad_sequence, AutoModelForCausalLM.from_pretrained(project.model)
    loss = model(input_ids=pad(ids, True), labels=pad(labels, True, -100)).loss
    loss.backward()
    norm = torch.cat([each.grad.flatten() for each in model.parameters()]).norm()
    assert len(rows) == 4 and metrics["actor/loss/sft"] == pytest.approx(loss.item(), rel=1e-5)
    assert metrics["actor/grad_norm"] == pytest.approx(norm.item(), rel=1e-4)
    assert not {"accuracy", "training/rollout_probs_diff_mean"} & metrics.keys()


def test_episode_files_and_exported_rows_give_their_good_episodes(project):
    script = in_order(f"So {RIGHT}", WRONG, CALL, f"So {RIGHT}", RIGHT)
    file = project.folder / "played.jsonl"
    write_groups(file, grow_groups(script, size=4, **CALCULATOR), 1)
    expected = [f"So {RIGHT}", CALL + RIGHT]
    assert imitated(project, "played.jsonl") == expected
    assert WRONG in imitated(project, "played.jsonl", min_reward=0.0)
    export_sft(project.recipe([]), [str(file)], project.folder / "rows.parquet")
    assert imitated(project, ["rows.parquet", "shown.jsonl"])[:3] == [
        *expected,
        f"{CALL.replace('2+3', '0+0')}<answer>0</answer>",
    ]


def test_held_out_questions_and_long_conversations_are_left_out(project, caplog):
    project.write("shown.jsonl", [{"messages": conversation(*pair)} for pair in ((7, 7), (1, 2), (10**60, 1))])
    assert len(imitated(project, "shown.jsonl", "data.max_prompt_length=80")) == 1
    assert "1 on held-out tasks, 1 with a prompt longer than data.max_prompt_length=80" in caplog.text
    with pytest.raises(InputError, match=r"nothing to imitate\. Left out: 2 longer than the 60 tokens"):
        imitated(project, "shown.jsonl", "data.max_prompt_length=200", "actor_rollout_ref.rollout.max_model_len=60")


def test_a_bad_row_is_named_with_its_phase(project):
    project.write("shown.jsonl", [{"messages": conversation()}, {"messages": conversation()[:2] + conversation()}])
    with pytest.raises(InputError, match=r"agentic.phases.warm.demonstrations: .*shown.jsonl, row 2"):
        project.plan()


class Letters(SideModel):
    async def embed(self, texts):
        counts = np.array([[text.count(letter) for letter in "abcde["] for text in texts], float)
        return counts / np.linalg.norm(counts, axis=1, keepdims=True)


def test_a_diverse_choice_keeps_the_unlike_episodes():
    episodes = [episode(1.0) for _ in range(23)]
    for own, text in zip(episodes, ["aab"] * 10 + ["c", "d", "e"] + ["aab"] * 10, strict=True):
        own.turns[0].text = text
    assert asyncio.run(most_diverse(episodes, 4, Letters(path="letters"))) == [0, 10, 11, 12]


def test_agro_sql_ranks_a_wrong_answer_above_a_broken_one_even_if_that_is_right():
    script = in_order(RIGHT, WRONG, "</calculator>", RIGHT)
    rewards = [{"name": "exact_match"}, {"name": "format", "weight": 0}]
    (group,) = grow_groups(script, size=3, **CALCULATOR | {"rewards": rewards})
    assert [each.accuracy for each in group.episodes] == [1, 0, 1]
    assert shaped(FormatGate(), group) == [1, 0, -1]
