"""verl's own TrainingWorker on the CPU platform, in this process and without Ray, and batches for it."""

import os

from benchmarks.cpu_worker import batch_of, cpu_worker, verl_ppo_loss
from verl_agentic.adapter.cpu import PLATFORM

__all__ = ["PLATFORM", "batch_of", "cpu_worker", "gradient", "verl_ppo_loss"]

os.environ.update(PLATFORM)


def gradient(worker, batch):
    """The gradient of the worker's loss as one vector, gathered from all ranks. No step is taken."""
    import torch

    engine = worker.engine
    with engine.train_mode():
        engine.forward_backward_batch(batch, worker.loss_fn)
        grads = [parameter.grad for parameter in engine.module.parameters() if parameter.requires_grad]
        return torch.cat([(grad.full_tensor() if hasattr(grad, "full_tensor") else grad).flatten() for grad in grads])
