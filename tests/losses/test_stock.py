"""`agentic.NAME` at verl's own call sites gives what our trainer gives, or is refused."""

import subprocess
import sys
from importlib.metadata import entry_points

import numpy as np
import pytest

from verl_agentic import Context, Episode, Group, InputError, LossBatch, Segment, Task, Turn
from verl_agentic.plugin.registry import Registry

pytestmark = pytest.mark.slow

MASKS = [[1, 1, 0, 0, 1, 1, 0, 1], [1, 0, 1, 1, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0, 0, 0], [1, 0, 1, 0, 1, 1, 0, 0]] * 2
TURNS = [[2, 2, 1], [1, 2], [3], [1, 1, 2]] * 2
REWARDS = [1.0, 0.0, 0.25, 0.5, 0.0, 1.0, 1.0, 0.75]


@pytest.fixture(scope="module", autouse=True)
def hook():
    import verl_agentic_stock  # noqa: F401


def accepted(kind):
    from verl.trainer.ppo.core_algos import get_adv_estimator_fn, get_policy_loss_fn

    for entry in Registry():
        if entry.plugin.kind == kind:
            try:
                (get_policy_loss_fn if kind == "loss" else get_adv_estimator_fn)(f"agentic.{entry.plugin.name}")
            except InputError as error:
                assert "verl-agentic train RECIPE" in str(error) or "required" in str(error)
            else:
                yield entry.plugin()


def stock_advantages(name, **keys):
    """The groups' rows are mixed, a reward lies on an observation, and verl has added a padding row."""
    import torch
    from verl import DataProto
    from verl.trainer.config import AlgoConfig
    from verl.trainer.ppo.v1.utils import compute_advantage_for_multi_trajectories

    order = [0, 4, 1, 5, 2, 6, 3, 7]
    mask, rewards = torch.tensor([*(MASKS[row] for row in order), [0] * 8]), torch.zeros(9, 8)
    rewards[:8, -1] = torch.tensor(REWARDS)[order]
    uids = np.array([*"abababab", "padding"], dtype=object)
    data = DataProto.from_dict({"response_mask": mask, "token_level_rewards": rewards}, {"uid": uids})
    data = compute_advantage_for_multi_trajectories(data, [], name, config=AlgoConfig(**keys))
    assert not data.batch["advantages"][mask == 0].any()
    return np.concatenate([data.batch["advantages"][order.index(row)][mask[order.index(row)] == 1] for row in range(8)])


def own_advantages(plugin):
    episodes = [
        Episode(str(row), [Turn(action=[Segment("action", [0] * size)]) for size in TURNS[row]], reward=REWARDS[row])
        for row in range(8)
    ]
    plugin.assign([Group(Task("a", []), episodes[:4]), Group(Task("b", []), episodes[4:])], Context())
    return np.concatenate([episode.advantages for episode in episodes])


def test_estimators_equal_our_own():
    plugins = list(accepted("advantage"))
    assert {"grpo", "ipa"} <= {plugin.name for plugin in plugins}
    for plugin in plugins:
        assert stock_advantages(f"agentic.{plugin.name}") == pytest.approx(own_advantages(plugin), abs=1e-6), plugin


def test_parameters_come_from_the_name_and_from_verls_keys():
    grpo = Registry().find("advantage", "grpo")
    assert stock_advantages("agentic.grpo(leave_one_out=True)") == pytest.approx(
        own_advantages(grpo(leave_one_out=True))
    )
    unscaled = stock_advantages("agentic.grpo", norm_adv_by_std_in_grpo=False)
    assert unscaled == pytest.approx(own_advantages(grpo(norm_by_std=False)))


def assert_loss_equals_our_own(plugin, **keys):
    """verl's `ppo_loss` on two ranks, which have two micro-batches each, against the whole mini-batch."""
    import torch
    from verl.workers.config import PolicyLossConfig

    from tests.kit.engines import batch_of, verl_ppo_loss

    generator = torch.Generator().manual_seed(0)
    old, noise, advantages = torch.randn(3, 8, 8, generator=generator)
    logprobs, mask = (old + 0.3 * noise).requires_grad_(), torch.tensor(MASKS)
    given = {"logprobs": logprobs, "old_logprobs": old, "advantages": advantages, "mask": mask}
    batch = LossBatch.whole(given, aggregation=keys.get("loss_agg_mode", "token-mean"))
    expected = plugin.compute(batch)

    loss = verl_ppo_loss(policy_loss=PolicyLossConfig(loss_mode=f"agentic.{plugin.name}"), **keys)
    total = 0
    for rows in ([0, 1, 2], [3], [4, 5], [6, 7]):
        fields = {"response_mask": mask, "old_log_probs": old, "advantages": advantages}
        data = [{"prompts": [0], "responses": [0] * 8} | {k: v[row] for k, v in fields.items()} for row in rows]
        data = batch_of(data, dp_size=2, batch_num_tokens=int(mask.sum()), global_batch_size=8)
        shifted = [torch.cat([logprobs[row], torch.zeros(1)]) for row in rows]
        output = {"log_probs": torch.nested.as_nested_tensor(shifted, layout=torch.jagged)}
        total = total + loss(model_output=output, data=data)[0] / 2
    torch.testing.assert_close(total, expected, msg=str(plugin))
    torch.testing.assert_close(*(torch.autograd.grad(each, logprobs)[0] for each in (total, expected)), msg=str(plugin))


def test_losses_equal_our_own():
    plugins = list(accepted("loss"))
    assert {"ppo_clip", "spo", "at2po"} <= {plugin.name for plugin in plugins}
    for plugin in plugins:
        assert_loss_equals_our_own(plugin)
    wider = Registry().find("loss", "ppo_clip")(clip_high=0.28)
    assert_loss_equals_our_own(wider, clip_ratio_high=0.28, loss_agg_mode="seq-mean-token-mean")


@pytest.mark.parametrize(
    ("kind", "name", "cause"),
    [
        ("advantage", "gigpo", r"a turn's `state`.*verl-agentic train RECIPE method=gigpo"),
        ("advantage", "tree_grpo", "`parent`, which verl doesn't pass"),
        ("advantage", "pvpo", "keeps state"),
        ("advantage", "grpoo", "Did you mean 'grpo'"),
        ("advantage", "grpo(1", "write parameters as in"),
        ("loss", "kpop", "`rollout_logprobs`"),
        ("loss", "ipa", "`rollout_logprobs`"),
        ("loss", "rebel", "whole"),
        ("loss", "spo(epsilon=-1)", "epsilon"),
    ],
)
def test_the_rest_are_refused(kind, name, cause):
    from verl.trainer.ppo.core_algos import get_adv_estimator_fn, get_policy_loss_fn

    with pytest.raises(InputError, match=cause):
        (get_policy_loss_fn if kind == "loss" else get_adv_estimator_fn)(f"agentic.{name}")


def test_verls_own_names_are_untouched():
    from verl.trainer.ppo import core_algos

    assert core_algos.get_adv_estimator_fn("grpo") is core_algos.compute_grpo_outcome_advantage
    assert not [name for name in [*core_algos.ADV_ESTIMATOR_REGISTRY, *core_algos.POLICY_LOSS_REGISTRY] if "." in name]
    with pytest.raises(ValueError, match="Unsupported loss mode"):
        core_algos.get_policy_loss_fn("spo")


def test_verl_loads_the_hook_which_imports_nothing():
    assert entry_points(group="verl.plugins")["agentic"].value == "verl_agentic_stock"
    code = "import sys, verl_agentic_stock; assert not {'verl', 'verl_agentic', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
