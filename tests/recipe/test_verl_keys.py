"""verl's keys that overlap ours, and the table of them in the docs."""

import copy
import re
from collections import Counter
from pathlib import Path

import pytest

from docs.plugin_reference import RECIPES_PAGE, recipes_page
from verl_agentic.errors import InputError
from verl_agentic.plugin.registry import Registry
from verl_agentic.recipe.check_keys import read_keys, refuse_unused_keys
from verl_agentic.recipe.compose import base_config
from verl_agentic.recipe.nested import ABSENT, is_under, leaves, lookup
from verl_agentic.recipe.recipe import KEYS
from verl_agentic.recipe.translate import config_for_verl, derive_plugins
from verl_agentic.recipe.verl_keys import (
    ACCEPTED,
    ACTOR,
    ADDED_KEYS,
    DERIVED,
    HONOURED,
    IGNORED_BY,
    ONLY_CHECKED,
    REFUSED,
    ROLLOUT,
)

DOCS = RECIPES_PAGE.read_text("utf-8")
TABLE = {key: "refused" for keys in REFUSED.values() for key in keys} | {
    re.sub(r"^(?=(actor|ref|rollout|model)\.)", "actor_rollout_ref.", key): status.lower()
    for status, rows in re.findall(r"^\| (Honoured|Derived) \|.*\n((?:\|.*\n)+)", DOCS, re.MULTILINE)
    for keys in re.findall(r"^\| (.*?) \|", rows, re.MULTILINE)
    for key in re.findall("`(.*?)`", keys)
}


def status(key):
    return TABLE.get(max((section for section in TABLE if is_under(key, section)), key=len, default=None))


@pytest.fixture
def derive(project):
    verls = project.write("verls.py", "from verl_agentic.adapter.from_verl import register_plugins")
    registry = Registry([project.folder / "mine.py", verls])

    def derive(*overrides, **keys):
        draft = project.compose(*overrides, **keys)
        agentic = read_keys(draft)
        derive_plugins(draft, agentic, registry)
        once = copy.deepcopy(agentic)
        derive_plugins(draft, agentic, registry)
        assert agentic == once
        return agentic

    return derive


def test_the_manuals_table_is_current():
    assert recipes_page() == DOCS, "Write it anew: python docs/plugin_reference.py"


def test_no_key_has_two_rows():
    rows = [*HONOURED.values(), *DERIVED.values(), ONLY_CHECKED, REFUSED.values()]
    counts = Counter(key for row in rows for keys in row for key in keys)
    assert [key for key, count in counts.items() if count > 1] == []


def test_every_listed_key_is_one_of_verls():
    ignored = [key for reasons in IGNORED_BY.values() for keys in reasons.values() for key in keys]
    bases = base_config("fsdp"), base_config("megatron")
    absent = {key for key in [*TABLE, *ACCEPTED, *ignored] if all(lookup(base, key) is ABSENT for base in bases)}
    assert absent == set(ADDED_KEYS)


def test_the_table_covers_the_sections_that_we_replace():
    sections = ("data", "algorithm", "reward", f"{ROLLOUT}.multi_turn", f"{ROLLOUT}.agent", f"{ACTOR}.policy_loss")
    keys = [key for key, _ in leaves(base_config("fsdp")) if any(is_under(key, section) for section in sections)]
    assert [key for key in keys if not status(key) and not key.endswith("_target_")] == []


def test_a_changed_key_is_refused_exactly_if_the_table_says_so(project):
    draft = project.compose("backend=fsdp")
    refused = set()
    keys = [key for key, _ in leaves(draft.base) if status(key)]
    for key in keys:
        draft[key], draft.origins = "changed", {key: draft.origins.popitem()[1]}
        try:
            refuse_unused_keys(draft)
        except InputError as error:
            refused.add(str(error).partition(":")[0])
    assert refused and refused == {key for key in keys if status(key) == "refused"}


def test_the_docs_list_every_agentic_key():
    section = DOCS.partition("## The `agentic` keys")[2].partition("###")[0]
    cells = " ".join(re.findall(r"^\| (.*?) \|", section, re.MULTILINE))
    assert set(re.findall("`(.*?)`", cells)) == set(KEYS)


@pytest.mark.parametrize(
    ("overrides", "key", "expected"),
    [
        ("algorithm.adv_estimator=rloo", "advantage", {"name": "grpo", "leave_one_out": True}),
        ("algorithm.norm_adv_by_std_in_grpo=false", "advantage", {"name": "grpo", "norm_by_std": False}),
        ("algorithm.adv_estimator=valued algorithm.lam=0.9", "advantage", {"name": "verl.valued", "lam": 0.9}),
        ("method=dr_grpo algorithm.norm_adv_by_std_in_grpo=true", "advantage", {"name": "grpo", "norm_by_std": True}),
        (f"{ACTOR}.policy_loss.loss_mode=sapo {ACTOR}.tau_pos=2", "loss", {"name": "verl.sapo", "tau_pos": 2}),
        (f"{ACTOR}.clip_ratio_c=5", "loss", {"name": "ppo_clip", "clip_c": 5}),
        (
            f"{ACTOR}.clip_ratio=0.1 {ACTOR}.clip_ratio_high=0.3",
            "loss",
            {"name": "ppo_clip", "clip_low": 0.1, "clip_high": 0.3},
        ),
        (f"method=dr_grpo {ACTOR}.loss_agg_mode=token-sum", "loss", {"name": "ppo_clip", "agg": "token-sum"}),
        (f"method=dr_grpo {ACTOR}.loss_agg_mode=token-mean", "loss", {"name": "ppo_clip", "agg": "token-mean"}),
        (f"{ROLLOUT}.multi_turn.max_assistant_turns=3", "max_turns", 3),
        (
            "reward.custom_reward_function.path=a.py",
            "rewards",
            [{"name": "compute_score", "path": "a.py", "function": "compute_score"}, {"name": "one"}],
        ),
        (
            f"agentic.tools=[] {ROLLOUT}.multi_turn.tool_config_path=a.yaml",
            "tools",
            [{"name": "verl", "path": "a.yaml"}],
        ),
    ],
)
def test_derived(derive, overrides, key, expected):
    assert derive(*overrides.split())[key] == expected


def test_a_typed_method_replaces_plugins_that_verls_keys_chose(derive):
    assert derive("method=grpo", algorithm={"adv_estimator": "rloo"})["advantage"] == {"name": "grpo"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (f"{ACTOR}.clip_ratio_high=0.2 agentic.loss.clip_high=0.3", "conflicts with agentic.loss.clip_high"),
        ("algorithm.adv_estimator=rloo agentic.advantage.name=verl.valued", "conflicts with agentic.advantage"),
        ("algorithm.adv_estimator=valued agentic.advantage.name=grpo", "conflicts with agentic.advantage"),
        (f"{ROLLOUT}.multi_turn.max_assistant_turns=3 agentic.max_turns=8", "conflicts with agentic.max_turns"),
        ("algorithm.adv_estimator=unheard", "no advantage is named 'verl.unheard'"),
        (f"{ACTOR}.policy_loss.loss_mode=unheard", "no loss is named 'verl.unheard'"),
        (f"{ACTOR}.tau_pos=2", "has no `tau_pos`"),
        ("algorithm.gamma=0.9", "has no `gamma`"),
    ],
)
def test_what_cannot_be_derived_is_refused(derive, overrides, message):
    with pytest.raises(InputError, match=message):
        derive(*overrides.split())


def test_verl_is_given_the_cpu_backends_router_and_leaves_checkpoints_to_us(project):
    recipe = project.load()
    config = config_for_verl(recipe, Path("/runs/global_step_2"))
    assert "NoRouter" in Path(config.actor_rollout_ref.rollout.router_config_path).read_text()
    assert (config.trainer.resume_mode, config.trainer.resume_from_path) == ("resume_path", "/runs/global_step_2")
    assert config.trainer.max_actor_ckpt_to_keep is None and recipe.config.trainer.max_actor_ckpt_to_keep == 2
