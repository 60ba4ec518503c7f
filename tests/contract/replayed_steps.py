"""A rank's part of `test_router_replay.py`: our engine on Megatron, against transformers with its experts forced."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from transformers import AutoModelForCausalLM
from verl.workers.config import EngineRouterReplayConfig
from verl.workers.engine_workers import ActorRolloutRefWorker

from tests.contract.megatron_on_cpu import without_cuda
from tests.contract.megatron_worker import megatron_worker
from tests.kit.worker_group import dispatched, record_gradients, relative_error
from verl_agentic.adapter.engine.verl_engine import VerlEngine, WorkerMethods
from verl_agentic.recipe.router_replay import replay_mode
from verl_agentic.training.mini_batch import MiniBatch
from verl_agentic.training.rows import rows_of


def run_model(model, row, forced=None):
    """The log-probabilities of the row's response, and the experts taken, by token, layer and choice."""
    taken = []

    def route(gate, inputs, output):
        logits, _, experts = output
        if forced is not None:
            experts = torch.cat([torch.tensor(forced[: len(row.ids) - 1, len(taken)]).long(), experts[-1:]])
        taken.append(experts)
        return logits, logits.gather(1, experts).softmax(-1), experts

    ids, hooks = torch.tensor(row.ids), [layer.mlp.gate.register_forward_hook(route) for layer in model.model.layers]
    logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
    for hook in hooks:
        hook.remove()
    return logprobs[row.prompt_length - 1 :, 0], torch.stack(taken, 1).numpy()


def errors_after_routers_change(folder, recipe, groups, layout):
    """How far passes and an update are from the model that keeps its first experts, and from the one that doesn't."""
    model, rows, mode = AutoModelForCausalLM.from_pretrained(folder), rows_of(groups), replay_mode(recipe.config)
    with without_cuda():
        worker = megatron_worker(folder, budget=300, router_replay=EngineRouterReplayConfig(mode=mode), **layout)
        engine, gradients = _engine(recipe, worker), record_gradients(worker, worker.engine.gradient)
        engine.logprobs_and_entropy(rows)
        first = [run_model(model, row)[1] if row.routing or mode == "R2" else None for row in rows]
        _turn_routers(model, worker)
        logprobs = np.concatenate(engine.logprobs(rows))
        metrics = engine.update_policy(MiniBatch.of(groups), ends_step=True)
        engine.update_policy(MiniBatch.of([]), ends_step=True)

    def errors(experts):
        model.zero_grad()
        expected = torch.cat([run_model(model, *pair)[0] for pair in zip(rows, experts, strict=True)])
        trained = np.concatenate([row.trained for row in rows])
        advantages = torch.tensor(np.concatenate([row.spread("advantages") for row in rows]))
        (-advantages * expected)[trained].mean().backward()
        gradient = worker.engine.own_share({name: weight.grad for name, weight in model.named_parameters()})
        return float(np.abs(logprobs - expected.detach().numpy()).max()), relative_error(gradients[0], gradient)

    idle = max(float(each.abs().max()) for each in gradients[1].values())
    return {"kept": errors(first), "changed": errors([None] * len(rows)), "metrics": metrics, "idle": idle}


def _engine(recipe, worker):
    """Through the methods of verl's worker that turn replay on for the policy's calls."""
    outer = SimpleNamespace(actor=worker, engine=worker.engine, enable_routing_replay=True)
    for name in ("compute_log_prob", "update_actor"):
        setattr(outer, name, partial(getattr(ActorRolloutRefWorker, name), outer))
    forward, update = dispatched(outer, "compute_log_prob"), dispatched(outer, "update_actor")
    return VerlEngine(recipe, WorkerMethods(worker.data_parallel_size(), worker.set_loss_fn, forward, update))


def _turn_routers(model, worker):
    """Each expert gets another's row of the router, so that most tokens would now choose other experts."""
    for layer in model.model.layers:
        layer.mlp.gate.weight.data = layer.mlp.gate.weight.data.roll(1, 0)
    for name, weight in worker.engine.named_parameters():
        if name.endswith("router"):
            weight.data.copy_(weight.data.roll(1, 0))
