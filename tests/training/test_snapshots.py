"""Which snapshots are saved, drawn and removed, with stand-ins for verl's workers."""

from pathlib import Path
from unittest.mock import Mock

import pytest

from verl_agentic.recipe.load import load_recipe
from verl_agentic.recipe.translate import config_for_verl, model_configs
from verl_agentic.runs.marker import Marker

pytestmark = pytest.mark.slow


class Workers:
    def save_checkpoint(self, folder, remote, step):
        Path(folder).mkdir(parents=True)
        for name in ("model.pt", "optim.pt"):
            Path(folder, name).write_text(str(step))

    def load_checkpoint(self, local_path):
        self.loaded = int(Path(local_path, "model.pt").read_text())


def test_a_resume_finds_the_snapshots_that_the_run_drew(tmp_path, tiny_model_path):
    from verl_agentic.adapter.further_models import further_model

    keys = [f"actor_rollout_ref.model.path={tiny_model_path}", f"agentic.run_dir={tmp_path}", "backend=cpu"]
    recipe = load_recipe("opponent_pool", [*keys, "agentic.models.opponent.snapshots={every: 2, keep: 2}"])

    def run(first, checkpoint):
        own = recipe.model_copy(update={"config": config_for_verl(recipe, checkpoint)})
        model = further_model("opponent", recipe, model_configs(own, snapshots=True)["opponent"], None)
        model.actor_rollout_wg, model.checkpoint_manager = Workers(), Mock()
        model._load_checkpoint()
        drawn = {first: model.actor_rollout_wg.loaded}
        for step in range(first, 13):
            model.begin_step(step, saves=False)
            model.take(Workers(), step)
            model.draw(step)
            drawn[step + 1] = model.actor_rollout_wg.loaded
            model.checkpoint_manager.update_weights.assert_called_with(drawn[step + 1])
            if step == 7:
                recipe.folder.checkpoint(step).mkdir()
                recipe.folder.commit_checkpoint(Marker(step), keep=1)
        return drawn

    whole = run(1, None)
    assert all(step - 5 < snapshot < step for step, snapshot in whole.items()) and len(set(whole.values())) > 4
    kept = recipe.folder.checkpoints / "snapshots" / "opponent"
    assert sorted(int(each.name) for each in kept.iterdir()) == [4, 6, 8, 10, 12] and not list(kept.glob("*/optim*"))
    assert run(8, recipe.folder.checkpoint(7)) == {step: whole[step] for step in range(8, 14)}
