"""One of two ranks, of which only the first has images. It prints how far packing moves the gradient."""

import os
import sys
from functools import partial

from tests.kit.engines import cpu_worker, gradient
from tests.vision.camera import grow
from verl_agentic.adapter.engine.batch import EngineCalls
from verl_agentic.adapter.engine.workers import ModelWorker
from verl_agentic.training.mini_batch import MiniBatch
from verl_agentic.vision.tokens import Vision


def loss(model_output, data, dp_group):
    rows = zip(model_output["log_probs"].unbind(), data["loss_mask"].unbind(), strict=True)
    return sum((own[-len(mask) - 1 : -1] * mask).sum() for own, mask in rows), {}


def error(path):
    from verl.utils import tensordict_utils as tu

    pictured, _, plain = grow(path, max_turns=1)
    worker, gradients = cpu_worker(path, worker_class=ModelWorker), []
    worker.loss_fn = loss
    for packed in (False, True):
        calls = EngineCalls(1, 1, packed, 1.0, partial(Vision.of, path))
        batch = MiniBatch.of([(pictured, plain)[int(os.environ["RANK"])]])
        data = calls.for_update(batch).get()
        if not tu.get(data, "vision"):  # As the driver tells every rank, when any has an image.
            tu.assign_non_tensor_data(data, "vision", Vision.of(path))
            tu.assign_non_tensor_stack(data, "images", [()] * len(data))
        tu.assign_non_tensor(data, use_remove_padding=False, use_dynamic_bsz=True, max_token_len_per_gpu=400)
        gradients.append(gradient(worker, worker._prepared(data, None)))
    return float((gradients[1] - gradients[0]).norm() / gradients[0].norm())


if __name__ == "__main__":
    print("errors", *map(error, sys.argv[1:]))
