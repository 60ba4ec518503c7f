import math

import numpy as np
import pytest
from pytest import approx

from tests.end_to_end.runs import TOY
from tests.kit.manual import blocks
from tests.kit.mocks import Growing
from tests.kit.scripted import byte_chat, grow_groups
from tests.kit.side_server import server  # noqa: F401
from tests.kit.templates import real_chat
from tests.kit.tiny import save_tiny_model
from verl_agentic import InfrastructureError, InputError, SideModel, import_file
from verl_agentic.recipe.load import load_recipe
from verl_agentic_methods.teachers.mad_opd import MadOpd

REPLY = "<confidence>1</confidence> No, <confidence>{}</confidence>"
STUDENT, FIRST, SECOND = np.random.default_rng(0).normal(size=(3, 1, 3, 6)) * 3


def run(teachers, confidences, student=STUDENT, mask=(1, 1, 1), **parameters):
    from verl_agentic.conformance.vectors import run_loss

    logits = {"student_logits": student.tolist(), "teacher_logits": np.array(teachers).tolist()}
    return run_loss(MadOpd(**parameters), logits | {"confidences": [confidences], "mask": [mask]})


@pytest.mark.parametrize("beta", [0, 0.5, 1])
@pytest.mark.parametrize("top_k", [None, 3])
def test_the_cards_checks(beta, top_k):
    alone, twice = run([FIRST], [50], beta=beta, top_k=top_k), run([FIRST, FIRST], [5, 95], beta=beta, top_k=top_k)
    assert twice["loss"] == approx(alone["loss"]) and twice["grad"] == approx(alone["grad"])
    assert alone["grad"].any() and alone["grad"].sum(-1) == approx(0, abs=1e-12)
    assert run([STUDENT + 2], [50], beta=beta, top_k=top_k)["loss"] == approx(0, abs=1e-12)


def test_beta_weighs_the_teacher_and_its_ends_are_the_two_kls():
    def kl(first, second):
        return (first * np.log(first / second)).sum(-1).mean()

    student, teacher = (np.exp(each) / np.exp(each).sum(-1, keepdims=True) for each in (STUDENT, FIRST))
    mixture = 0.2 * teacher + 0.8 * student
    expected = [kl(teacher, student), 0.2 * kl(teacher, mixture) + 0.8 * kl(student, mixture), kl(student, teacher)]
    assert [run([FIRST], [50], beta=beta)["loss"] for beta in (0, 0.2, 1)] == approx(expected)


def test_a_lower_temperature_favours_the_surer_teacher():
    first, second = (run([teacher], [50])["loss"] for teacher in (FIRST, SECOND))
    share = 1 / (1 + math.exp(-3))
    assert run([FIRST, SECOND], [80, 20], tau_conf=0.2)["loss"] == approx(share * first + (1 - share) * second)


def test_the_jensen_shannon_divergence_is_at_most_ln_2():
    assert 0.69 < run([-50 * STUDENT], [50], student=50 * STUDENT)["loss"] <= math.log(2) + 1e-12


def test_a_missing_confidence_gives_equal_weights_and_a_failed_teacher_none():
    first, second = (run([teacher], [50])["loss"] for teacher in (FIRST, SECOND))
    failed = np.full_like(FIRST, -np.inf)
    assert run([FIRST, SECOND], [90, None])["loss"] == approx((first + second) / 2)
    assert run([FIRST, SECOND], [100, 0])["loss"] == approx(0.731059 * first + 0.268941 * second)
    assert run([FIRST, failed], [10, 90])["loss"] == approx(first)
    assert run([failed, failed], [10, 90])["loss"] == 0


def test_per_turn_weighs_a_short_turn_like_a_long_one():
    teacher, student = np.tile(FIRST, (1, 2, 1)), np.tile(STUDENT, (1, 2, 1))
    masks = [[1, 0, 0, 0, 0, 0], [0, 0, 1, 1, 1, 1]]
    apart = [run([teacher], [50], student, mask)["loss"] for mask in masks]
    assert run([teacher], [50], student, [1, 0, 1, 1, 1, 1], per_turn=True)["loss"] == approx(np.mean(apart))


def script(text, rng):
    return f"<answer>{rng.choice('56')}</answer>" if "<result>5" in text else "<calculator>2+3</calculator>"


def grown(models, **parameters):
    signal = {"name": "mad_opd", "models": models, "top_k": 4, **parameters}
    (group,) = grow_groups(script, size=3, tools=[{"name": "calculator"}], signals=[signal])
    return group


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [0, 2])
def test_teachers_debate_each_state_once_and_score_as_a_plain_forward_pass(tiny_model_path, monkeypatch, rounds):
    import torch
    from transformers import AutoModelForCausalLM

    questions = []

    async def chat(self, messages, **_):
        questions.append(question := messages[0]["content"])
        first, later = "You are Teacher 1" in question, "The debate so far" in question
        return REPLY.format(80 if first and later else 30)

    monkeypatch.setattr(SideModel, "chat", chat)
    made = grown([tiny_model_path] * 2, debate_rounds=rounds).episodes[0]
    assert len(questions) == 2 * 2 * rounds
    assert made.tables["confidences"][-1] == approx([80, 30] if rounds else [math.nan] * 2, nan_ok=True)

    prompt = byte_chat().decode(made.turns[0].prompt.ids)
    if rounds:
        lines = [f"Teacher {number}: {REPLY.format(sure)}" for number, sure in [(1, 30), (2, 30), (1, 80), (2, 30)]]
        prompt = prompt.replace("Go.", "Go.\n\nTeachers have debated your next turn:\n" + "\n".join(lines))
    response = [token for turn in made.turns for segment in turn.segments for token in segment.ids]
    ids = torch.tensor([byte_chat().encode_rendered(prompt) + response])
    logits = AutoModelForCausalLM.from_pretrained(tiny_model_path)(ids).logits[0, -len(response) - 1 : -1]
    expected = logits[made.positions].log_softmax(-1).topk(4)
    assert made.tables["candidate_ids"][:, 1].tolist() == expected.indices.tolist()
    assert made.tables["teacher_logits"][:, 1] == approx(expected.values.detach().numpy(), abs=1e-3)


@pytest.mark.parametrize("tools", [True, False])
def test_the_teachers_are_told_of_tools_only_if_the_policy_was(monkeypatch, tools):
    chat, contexts = real_chat("qwen2_5"), []

    async def advise(self, messages, **_):
        return "Add."

    async def top_logprobs(self, context, ids, k):
        contexts.append(chat.decode(context))
        return [[1]] * len(ids), [[-1]] * len(ids)

    async def grow(tree):
        return [tree.start(tools=tools)]

    monkeypatch.setattr(SideModel, "chat", advise)
    monkeypatch.setattr(SideModel, "top_logprobs", top_logprobs)
    keys = {"tools": [{"name": "calculator"}], "tool_manager": {"name": "template"}, "strategy": Growing(function=grow)}
    grow_groups(lambda *_: "5", chat=chat, signals=[{"name": "mad_opd", "models": ["one"]}], **keys)
    (context,) = contexts
    assert "Teacher 1: Add." in context and ("calculator" in context) == tools


def test_one_teacher_may_fail_but_all_failing_is_the_infrastructures_fault(monkeypatch):
    async def answer(self, context, ids=None, k=None, **_):
        if self.path == "down":
            raise InfrastructureError("the teacher is down")
        return REPLY.format(7) if ids is None else ([[1, 999]] * len(ids), [[-1, -2]] * len(ids))

    monkeypatch.setattr(SideModel, "chat", answer)
    monkeypatch.setattr(SideModel, "top_logprobs", answer)
    tables = grown(["up", "down"]).episodes[0].tables
    assert tables["teacher_logits"][0].tolist() == [[-1, *[-math.inf] * 3], [-math.inf] * 4]
    assert tables["candidate_ids"].max() == 1
    assert [each.labels["failure"] for each in grown(["down", "down"]).failed] == ["the teacher is down"] * 3


def test_a_served_teacher_is_asked_for_what_vllm_gives_and_one_that_refuses_stops_the_run(server):  # noqa: F811
    refusal = '{"error": {"message": "Requested prompt logprobs of 64, which is greater than max allowed: 20"}}'
    server.fault = lambda request: (400, refusal) if request["prompt_logprobs"] > 20 else None
    signal = {"name": "mad_opd", "models": [{"path": "served", "url": server.url}], "debate_rounds": 0}
    (group,) = grow_groups(lambda *_: "5", signals=[signal])
    assert np.isfinite(group.episodes[0].tables["teacher_logits"]).sum(-1).tolist() == [[20]] * 2
    with pytest.raises(InputError, match="--max-logprobs 64"):
        grow_groups(lambda *_: "5", signals=[signal | {"top_k": 64}])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["backend=megatron", "actor_rollout_ref.actor.megatron.pad_to_length=true"], "megatron.pad_to_length"),
        (["backend=megatron", "actor_rollout_ref.model.use_fused_kernels=true"], "use_fused_kernels"),
        (["backend=fsdp", "actor_rollout_ref.model.use_fused_kernels=true"], "use_fused_kernels"),
        (["backend=fsdp", "actor_rollout_ref.actor.fsdp_config.ulysses_sequence_parallel_size=2"], "Set it to 1"),
        (["agentic.loss.top_k=65"], "gives only 64 tokens"),
    ],
)
def test_what_cannot_work_is_refused(tiny_model_path, overrides, cause):
    models = [f"actor_rollout_ref.model.path={tiny_model_path}", f"agentic.signals.0.models=[{tiny_model_path}]"]
    with pytest.raises(InputError, match=cause):
        load_recipe(TOY, ["method=mad_opd", *models, *overrides])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "parameter"), [("mad_opd", "models=[{}]"), ("dgpo", "teacher={}"), ("oprl", "model={{path:{}}}")]
)
def test_a_model_with_another_tokenizer_is_refused(tiny_model_path, tmp_path, method, parameter):
    other, file = save_tiny_model(tmp_path), tmp_path / "tokenizer.json"
    file.write_text(file.read_text().replace('"a":', '"ab":'))
    overrides = [f"actor_rollout_ref.model.path={tiny_model_path}", f"agentic.signals.0.{parameter.format(other)}"]
    with pytest.raises(InputError, match="token"):
        load_recipe(TOY, [f"method={method}", *overrides])


@pytest.mark.slow
def test_the_manuals_own_teacher_gives_a_loss(tiny_model_path, tmp_path):
    from verl_agentic.conformance.step_trial import Update

    (tmp_path / "teach.py").write_text(blocks("docs/side-models.md", "python")[-1])
    signal, loss = {"name": "top_tokens", "teacher": tiny_model_path}, import_file(tmp_path / "teach.py").CrossEntropy()
    (group,) = grow_groups(lambda text, rng: "5", plugins=[str(tmp_path / "teach.py")], signals=[signal])
    group.episodes[0].tables["candidate_logprobs"] = np.full((2, 8), -3.0)
    assert Update().run(loss, [group])["the loss"] == approx(3)
