import numpy as np
import pytest

from tests.end_to_end.runs import Run

pytestmark = pytest.mark.slow

STEPS = 4


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_model_path):
    settings = [
        "trainer.v1.trainer_mode=separate_async",
        "trainer.v1.sampler.max_off_policy_threshold=2",
        "trainer.v1.sampler.max_off_policy_strategy=wait",
        "actor_rollout_ref.rollout.n_gpus_per_node=2",
        "actor_rollout_ref.actor.use_kl_loss=true",
        f"trainer.total_training_steps={STEPS}",
        "trainer.save_freq=1",
        "trainer.max_actor_ckpt_to_keep=null",
    ]
    return Run(tmp_path_factory.mktemp("separate") / "run", tiny_model_path, *settings).finish()


def test_every_token_was_sampled_by_the_weights_of_its_version(run, tiny_model_path):
    import torch
    from transformers import AutoModelForCausalLM

    models = [AutoModelForCausalLM.from_pretrained(tiny_model_path) for _ in range(STEPS)]
    for version in range(1, STEPS):
        models[version].load_state_dict(run.weights(version))
    versions = set()
    for episode in (each for step in range(1, STEPS + 1) for group in run.groups(step) for each in group.episodes):
        turn = episode.turns[0]
        segment, prompt = turn.action[0], list(turn.prompt.ids)
        with torch.no_grad():
            logits = models[segment.weight_version](torch.tensor([[*prompt, *segment.ids]])).logits[0]
        expected = logits[len(prompt) - 1 : -1].log_softmax(-1)[range(len(segment.ids)), list(segment.ids)]
        assert list(segment.logprobs) == pytest.approx(expected.tolist(), abs=1e-4)
        versions.add(segment.weight_version)
    assert {0, 1, 2} <= versions


def test_staleness_is_bounded_and_corrected_for_by_default(run):
    steps = run.metrics[1:]
    assert max(line["training/off_policy/trajectory_staleness_worst/max"] for line in steps) == 1
    weights = np.concatenate([each.array("rollout_is_weights") for group in run.groups(2) for each in group.episodes])
    assert abs(weights - 1).max() > 1e-2
    assert steps[0]["actor/kl_loss"] < 1e-6 < steps[-1]["actor/kl_loss"]
    assert "eval/accuracy" in steps[-1]


def test_it_keeps_to_loopback_and_leaves_no_process(run):
    assert all(address.removeprefix("::ffff:") in ("127.0.0.1", "::1") for address in run.addresses)
    assert not run.survivors()
