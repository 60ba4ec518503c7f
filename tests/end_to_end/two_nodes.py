"""Everything that needs two Ray nodes, in one session: `python -m tests.end_to_end.two_nodes MODEL FOLDER SCRATCH`.

Each scene leaves a run folder, or `NAME.json`, or else `NAME.error`.
"""

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from dataclasses import replace
from pathlib import Path

from tests.end_to_end.runs import TOY
from verl_agentic import Context
from verl_agentic.adapter.cluster import connect
from verl_agentic.errors import InputError
from verl_agentic.recipe.load import load_recipe

HERE = Path(__file__).parent
COMMON = [
    "trainer.nnodes=2",
    "trainer.save_freq=1",
    "trainer.max_actor_ckpt_to_keep=null",
    "data.val_files=[]",
    "actor_rollout_ref.rollout.n=6",
    "actor_rollout_ref.rollout.dtype=float32",
    "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=256",
    f"agentic.plugins=[{HERE / 'toy.py'},{HERE / 'mishaps.py'}]",
    "agentic.guides=[{name: diary}]",
]
ASYNC = [
    "method=igpo",
    "trainer.v1.trainer_mode=colocate_async",
    "trainer.v1.sampler.max_off_policy_threshold=2",
    "trainer.v1.sampler.max_off_policy_strategy=wait",
    "agentic.strategy=straggler",
    "agentic.loss=reads_rollout",
    "agentic.skip_idle_work=false",
    "agentic.max_turn_tokens=48",
]


class Session:
    def __init__(self, model, folder, scratch):
        self.model, self.folder = model, Path(folder)
        self.start = self.recipe("start")
        connect("cpu", self.start.config, pack_trees=True, scratch=scratch)
        from tests.end_to_end.reuse import ReloadedWorkers
        from verl_agentic.adapter.launch.one_run import build_trainer
        from verl_agentic.adapter.rollout_workers import RolloutWorkers

        self.workers, self.shared = RolloutWorkers(self.start), ReloadedWorkers()
        self.first = build_trainer(self.start, self.workers, print, self.shared.start)

    def recipe(self, name, *overrides):
        (self.folder / name).mkdir(exist_ok=True)
        own = [f"actor_rollout_ref.model.path={self.model}", f"agentic.run_dir={self.folder / name}"]
        return load_recipe(TOY, [*own, *COMMON, *overrides])

    def train(self, recipe):
        """A whole run on the ranks that are there, from the first weights or from its own checkpoint."""
        from verl_agentic.adapter.launch.one_run import train

        train(recipe, lambda *_: None, self.shared.restart)

    def placement(self):
        import ray

        actors = {
            "ranks": self.first.actor_rollout_wg.workers,
            "generators": self.first._generator.handles,
            "rollout workers": self.workers.actors,
        }
        return {
            name: ray.get(
                [actor.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id()) for actor in own]
            )
            for name, own in actors.items()
        }

    def refusals(self):
        from verl_agentic.adapter.node_checks import check_cluster

        # Both nodes share this machine's files, but each process has its own /proc/self.
        os.dup2(os.open(HERE / "toy.py", os.O_RDONLY), 777)
        (link := self.folder / "local.py").symlink_to("/proc/self/status")
        messages = []
        for plugins, nodes in [(["/proc/self/fd/777"], 2), ([str(link)], 2), ([], 3)]:
            recipe = self.recipe("refused", f"trainer.nnodes={nodes}")
            recipe.source["plugins"] = plugins
            try:
                check_cluster(recipe)
            except InputError as error:
                messages.append(str(error))
        return messages

    def joined(self):
        """Another process is told the cluster's address, and must find these nodes rather than start its own."""
        import ray

        code = (
            "import pickle, sys; from verl_agentic.adapter.cluster import connect, nodes_with;"
            "connect('cpu', pickle.load(sys.stdin.buffer).config, True);"
            "print(*(node['NodeID'] for node in nodes_with('GPU')))"
        )
        environment = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
        command = [sys.executable, "-c", code]
        printed = subprocess.check_output(command, input=pickle.dumps(self.start), env=environment, timeout=120)
        return printed.decode().splitlines()[-1].split()

    def gradient(self):
        """One batch of forked trees, through the two ranks and then through a single rank in this process."""
        import ray

        from tests.end_to_end.reuse import switch_recipe
        from tests.kit.engines import cpu_worker, methods_of, train_on

        recipe, ranks = self.recipe("gradient", "method=arpo"), self.first.actor_rollout_wg
        switch_recipe(self.workers, recipe)
        groups = self.workers.grow(self.first._generator, recipe.train_tasks[:5], Context())
        self.workers.close()

        def on_ranks(function):
            calls = [rank.__ray_call__.remote(lambda own: function(_engine_of(own))) for rank in ranks.workers]
            return ray.get(calls)

        on_ranks(_record_next_gradient)
        train_on(groups, recipe, replace(self.first.worker_methods(), pause_generator=list, sync_generator=list))
        two, _ = on_ranks(lambda engine: engine.recorded)
        single = cpu_worker(self.model)
        _record_next_gradient(single.engine)
        train_on(groups, recipe, methods_of(single))
        one = single.engine.recorded
        forks = sum(episode.parent is not None for group in groups for episode in group.episodes)
        return {"error": float((two - one).norm() / one.norm()), "norm": float(one.norm()), "forks": forks}

    def killed(self):
        recipe = self.recipe("killed", "agentic.strategy=doomed", f"agentic.strategy.folder={self.folder}")
        victims = []

        def kill():
            for step in (1, 2):
                while not (marks := list(self.folder.glob(f"stalled.{step}.*"))):
                    time.sleep(0.05)
                victims.append(int(marks[0].suffix[1:]))
                os.kill(victims[-1], signal.SIGKILL)

        threading.Thread(target=kill, daemon=True).start()
        self.train(recipe)
        return victims

    def asynchronous(self):
        self.train(self.recipe("asynchronous", *ASYNC, "trainer.total_training_steps=2"))
        changed = [f"data.val_files={HERE / 'toy.jsonl'}", "actor_rollout_ref.rollout.agent.num_workers=1"]
        self.train(self.recipe("asynchronous", *ASYNC, *changed, "trainer.total_training_steps=4"))


def _engine_of(rank):
    (worker,) = rank.worker_dict.values()
    return worker.actor.engine


def _record_next_gradient(engine):
    """In place of the next optimiser step."""
    import torch

    def record():
        del engine.optimizer_step
        grads = [parameter.grad for parameter in engine.module.parameters()]
        engine.recorded = torch.cat([(g.full_tensor() if hasattr(g, "full_tensor") else g).flatten() for g in grads])
        return 0.0

    engine.optimizer_step = record


def main(model, folder, scratch):
    session = Session(model, folder, scratch)
    for name in ("placement", "joined", "refusals", "gradient", "killed", "asynchronous"):
        start = time.monotonic()
        try:
            Path(folder, f"{name}.json").write_text(json.dumps(getattr(session, name)()))
        except Exception:
            Path(folder, f"{name}.error").write_text(traceback.format_exc())
        print(f"{name} took {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
