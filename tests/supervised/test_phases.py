"""A recipe's phases: what each inherits, what is refused, and what a resume may change."""

import pytest

from tests.kit.quick_recipes import quick_interpolations  # noqa: F401
from verl_agentic import InputError
from verl_agentic.comparison.plan import PlannedRun
from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.phases import on_first_model, recipe_of_checkpoint
from verl_agentic.recipe.resume import claim, has_trained_all_steps
from verl_agentic.runs.marker import Marker, write_marker
from verl_agentic.supervised.demonstrations import plan_phases

pytestmark = pytest.mark.slow

ACTOR = "actor_rollout_ref.actor"
WARM, RL = {"name": "warm", "demonstrations": "shown.jsonl"}, {"name": "rl"}


def names(plugins):
    return [plugin.name for plugin in plugins]


def trained(recipe, step, phase):
    """Leaves the run folder as after that step's checkpoint."""
    with claim(recipe.folder, recipe):
        recipe.folder.add_metrics(step, {})
        write_marker(recipe.folder.checkpoint(step), Marker(step, phase=phase))
    return recipe.folder


def test_each_phase_inherits_the_recipe_but_not_another_kind_of_training(project):
    phases = [WARM, RL, {"name": "again", "method": "filtered_bc", "epochs": 2}]
    overrides = ["method=dapo", f"{ACTOR}.use_kl_loss=true", f"{ACTOR}.optim.lr=0.1", "trainer.save_freq=-1"]
    recipe = project.plan(*overrides, f"agentic.phases.warm.{ACTOR}.optim.lr=0.2", phases=phases)
    warm, rl, again = each = recipe.phase_recipes
    assert [names(phase.loss + phase.selectors) for phase in each] == [
        ["sft"],
        ["ppo_clip", "dynamic_sampling"],
        ["sft", "filtered_bc"],
    ]
    assert [phase.config.actor_rollout_ref.actor.optim.lr for phase in each] == [0.2, 0.1, 0.1]
    assert warm.training.kl_loss_coef is None and rl.training.kl_loss_coef
    assert [(phase.phase.start, phase.phase.end) for phase in each] == [(0, 2), (2, 5), (5, 9)]
    assert [phase.config.trainer.save_freq for phase in each] == [2, 3, -1]
    assert rl.seed == recipe.seed != again.seed
    assert PlannedRun("", 0, recipe).budget.episodes == (3 + 4) * 4 * 8


@pytest.mark.parametrize("backend", ["fsdp", "megatron"])
def test_a_later_phase_and_its_critic_start_from_the_weights_of_the_last(project, backend):
    recipe = project.plan(f"backend={backend}", "method=gae")
    warm, rl = (on_first_model(phase, recipe.folder.checkpoints).config for phase in recipe.phase_recipes)
    model = rl.actor_rollout_ref.model
    assert not warm.critic.enable and warm.actor_rollout_ref.model.path == model.tokenizer_path == project.model
    assert rl.critic.enable and rl.critic.model.path == model.path == str(recipe.folder.checkpoints / "after_warm")


def test_a_recipe_that_only_imitates_needs_no_task_and_no_verifier(project):
    recipe = project.plan("data.train_files=[]", "data.val_files=[]", "agentic.rewards=[]", phases=[WARM])
    assert len(recipe.phase_recipes[0].train_tasks) == 6


@pytest.mark.parametrize(
    ("last", "overrides", "cause"),
    [
        (RL | {"stpes": 3}, [], "stpes"),
        (RL | {"steps": 3, "epochs": 1}, [], "give its length once"),
        (WARM, [], "2 phases are named 'warm'"),
        (RL | {"demonstrations": "shwon.jsonl"}, [], "Did you mean 'shown.jsonl'"),
        (RL | {"method": "grop"}, [], "Did you mean 'grpo'"),
        (RL | {"method": "agro_sql"}, [], "has phases of its own"),
        (RL | {"agentic": {"max_truns": 2}}, [], "in the phase 'rl'.*Did you mean 'max_turns'"),
        (RL | {"actor_rollout_ref": {"rollout": {"n": 1}}}, [], "in the phase 'rl'.*must be at least 2"),
        (RL | {"actor_rollout_ref": {"model": {"path": "x"}}}, [], "all phases share it"),
        (RL | {"steps": 2}, ["trainer.total_training_steps=9"], r"Write agentic.phases.rl.steps="),
        (RL | {"method": "grpo"}, ["method=dapo"], "every phase has its own"),
        (RL, [f"{ACTOR}.checkpoint.save_contents=[extra]"], "the next phase starts from its `model`"),
    ],
)
def test_a_mistake_in_any_phase_is_refused_when_the_recipe_is_loaded(project, last, overrides, cause):
    with pytest.raises(InputError, match=cause):
        load_recipe(project.recipe([WARM, last]), overrides)


def test_the_saved_recipe_gives_the_same_phases(project):
    project.write("more.jsonl", [{"question": "Add 9 and 9.", "answer": "18"}] * 4)
    project.write("method/mine.yaml", "defaults: [spo, _self_]")
    recipe = project.plan(
        "method=eapo", phases=[WARM, RL, {"name": "more", "method": "mine", "data": {"train_files": "more.jsonl"}}]
    )
    saved = plan_phases(load_recipe(str(trained(recipe, 8, "more").recipe)))
    assert [phase.values() for phase in saved.phase_recipes] == [phase.values() for phase in recipe.phase_recipes]
    assert has_trained_all_steps(trained(saved, 8, "more"))


def test_a_resume_may_change_only_what_lies_ahead(project):
    def resumed(*overrides, **keys):
        with claim((recipe := project.plan(*overrides, **keys)).folder, recipe):
            return [phase.checkpoint_to_resume() for phase in recipe.phase_recipes]

    folder = trained(project.plan(), 2, "warm")
    assert resumed(f"agentic.phases.rl.{ACTOR}.optim.lr=0.5") == [folder.checkpoint(2), None]
    trained(project.plan(), 4, "rl")
    assert resumed(phases=[WARM, RL | {"steps": 9}, WARM | {"name": "again"}])[1:] == [folder.checkpoint(4), None]
    for override, cause in {
        f"rl.{ACTOR}.optim.lr=0.5": "optim.lr: not set -> 0.5",
        "warm.steps=3": "ended after 2 steps, and would now have 3",
        "rl.steps=1": "has trained 2 steps",
        "warm.demonstrations=train.jsonl": "the demonstrations of the phase 'warm' differ",
    }.items():
        with pytest.raises(InputError, match=cause):
            resumed(f"agentic.phases.{override}")


def test_a_checkpoint_is_read_under_the_phase_that_saved_it(project):
    recipe = project.plan(phases=[WARM, RL | {"agentic": {"max_turns": 3}}])
    folder = trained(recipe, 2, "warm")
    trained(recipe, 4, "rl")
    assert recipe_of_checkpoint(recipe, folder.checkpoint(2)).environments["default"].max_turns == 8
    with pytest.raises(InputError, match="after_warm, which is missing"):
        recipe_of_checkpoint(recipe, folder.checkpoint(4))
    (first := folder.checkpoints / "after_warm").mkdir()
    assert recipe_of_checkpoint(recipe, folder.checkpoint(4)).config.actor_rollout_ref.model.path == str(first)
    assert recipe_of_checkpoint(recipe, None).config.actor_rollout_ref.model.path == project.model
