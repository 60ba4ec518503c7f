"""Compares packed and unpacked gradients on a run's own trees, in float32. It needs a process of its own."""

import sys

import numpy as np
import torch

from verl_agentic.adapter.gpu_check.findings import groups_of, require
from verl_agentic.adapter.gpu_check.worker import batch_of, local_worker, use_device
from verl_agentic.runs.folder import RunFolder
from verl_agentic.training.rows import rows_of


def compare_gradients(model: str, folder: RunFolder) -> str:
    worker = local_worker(model)
    worker.engine.least_shrink = 0  # However little these trees share.
    rows = [
        {
            "prompts": row.ids[: row.prompt_length],
            "responses": row.ids[row.prompt_length :],
            "response_mask": row.actions.astype(np.int64),
            "old_log_probs": row.rollout_logprobs,
            "advantages": (row.actions * ((row.episode.reward or 0) - 0.5)).astype(np.float32),
        }
        for row in rows_of(groups_of(folder, 1))
    ]

    def gradient(pack_trees: bool) -> torch.Tensor:
        with worker.engine.train_mode():
            output = worker.engine.forward_backward_batch(batch_of(rows, pack_trees=pack_trees), worker.loss_fn)
            require(("packed_tokens" in output["metrics"]) == pack_trees, "the engine fell back to rows")
            grads = [parameter.grad for parameter in worker.engine.module.parameters()]
            return torch.cat([getattr(grad, "full_tensor", grad.detach)().flatten().cpu() for grad in grads])

    unpacked, packed = gradient(False), gradient(True)
    error = float((packed - unpacked).norm() / unpacked.norm())
    require(error < 1e-3, f"the packed gradient is {error:.1e} from the unpacked one")
    return f"the gradient is {error:.1e} from the unpacked one, relative to its length"


if __name__ == "__main__":
    device, model, run_dir = sys.argv[1:]
    use_device(device)
    print(compare_gradients(model, RunFolder(run_dir)))
