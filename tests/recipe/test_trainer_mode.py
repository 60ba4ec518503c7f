import pytest

from verl_agentic.adapter.cluster import pools
from verl_agentic.errors import InputError

MODE, IS = "trainer.v1.trainer_mode", "algorithm.rollout_correction.rollout_is"
SEPARATE, ROLLOUT, MODEL = f"{MODE}=separate_async", "actor_rollout_ref.rollout", "actor_rollout_ref.model"


@pytest.mark.parametrize("mode", ["colocate_async", "separate_async"])
@pytest.mark.parametrize(
    ("overrides", "level"),
    [
        ([], "token"),
        ([f"{IS}=sequence"], "sequence"),
        ([f"{IS}=null"], None),
        (["algorithm.rollout_correction.bypass_mode=true"], None),
    ],
)
def test_asynchronous_modes_correct_for_the_older_sampler_unless_told_otherwise(project, mode, overrides, level):
    recipe = project.load(f"{MODE}={mode}", *overrides)
    assert recipe.config.algorithm.rollout_correction.rollout_is == level
    assert recipe.training.corrects_for_generator == bool(level)


def test_a_synchronous_run_does_not(project):
    assert not project.load().training.corrects_for_generator


@pytest.mark.parametrize(("backend", "transfer"), [("cpu", "zmq"), ("fsdp", "nccl"), ("megatron", "nccl")])
def test_separate_generators_get_as_many_gpus_as_the_trainer_and_a_way_to_its_weights(project, backend, transfer):
    config = project.load(SEPARATE, f"backend={backend}", "trainer.nnodes=2", "trainer.n_gpus_per_node=4").config
    assert pools(config) == [(2, 4), (2, 4)]
    assert config.actor_rollout_ref.rollout.checkpoint_engine.backend == transfer


def test_an_adapter_is_merged_for_them(project):
    assert project.load(SEPARATE, f"{MODEL}.lora_rank=4").config.actor_rollout_ref.model.lora.merge


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (f"{SEPARATE} {ROLLOUT}.nnodes=0", "at least 1"),
        (f"{SEPARATE} backend=fsdp {ROLLOUT}.n_gpus_per_node=3 {ROLLOUT}.tensor_model_parallel_size=2", "multiple"),
        (f"{SEPARATE} backend=fsdp {ROLLOUT}.checkpoint_engine.backend=naive", "trainer's own GPU"),
        (f"{SEPARATE} {ROLLOUT}.checkpoint_engine.backend=nccl", "by `zmq`"),
        (f"{SEPARATE} {MODEL}.lora_rank=4 {MODEL}.lora.merge=false", "only if it is merged"),
        (f"{SEPARATE} trainer.v1.separate_async.parameter_sync_step=3", "once a step"),
        (f"{SEPARATE} trainer.v1.separate_async.hybrid_rollout.enable_switch=true", "not used"),
        (f"{SEPARATE} actor_rollout_ref.hybrid_engine=true", "never sample"),
        (f"{SEPARATE} agentic.models={{second:{{roles:[second]}}}}", "use colocate_async"),
        (f"{SEPARATE} trainer.v1.colocate_async.num_warmup_batches=2", f"needs {MODE}=colocate_async"),
        ("trainer.v1.separate_async.num_warmup_batches=2", f"needs {SEPARATE}"),
        ("actor_rollout_ref.hybrid_engine=false", f"needs {SEPARATE}"),
    ],
)
def test_what_cannot_work_is_refused(project, overrides, cause):
    with pytest.raises(InputError, match=cause):
        project.load(*overrides.split())
