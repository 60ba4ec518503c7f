"""Each mistake is refused with its full key, and with the nearest valid name if there is one."""

import httpx
import pytest
from huggingface_hub.errors import RepositoryNotFoundError

from verl_agentic.rollout.tool_manager import NO_TOOL_TEMPLATE

ACTOR, ROLLOUT, MODEL = (f"actor_rollout_ref.{name}" for name in ("actor", "rollout", "model"))
MODE, SAMPLER = "trainer.v1.trainer_mode", "trainer.v1.sampler"

MISTAKES = {
    "agentic.max_truns=2": ["agentic.max_truns", "'max_turns'"],
    "agentic.max_turns=-1": ["agentic.max_turns", "greater than 0"],
    "agentic.max_turns=true": ["agentic.max_turns", "integer"],
    "agentic.validation.guids=true": ["agentic.validation.guids", "'guides'"],
    "agentic.environments.a.wieght=1": ["agentic.environments.a.wieght", "'weight'"],
    "agentic.tools.0.timout=1": ["agentic.tools.0.timout", "'timeout'"],
    "agentic.tools.0.timeout=soon": ["agentic.tools.0.timeout", "number"],
    "agentic.tools.1.timeout=1": ["agentic.tools.1", "0 (echo)"],
    "agentic.strategy.name=rooots": ["agentic.strategy.name", "'roots'", "flat"],
    "agentic.loss.clip_high=true": ["agentic.loss.clip_high", "expected a number"],
    "agentic.advantage=3": ["agentic.advantage: ", "got 3"],
    "agentic.seed=-1": ["agentic.seed", "0"],
    "agentic.run_dir=${beside:mine.py}/run": ["agentic.run_dir", "mine.py is a file"],
    "trainer.default_local_dir=null": ["trainer.default_local_dir", "expected text"],
    "trainer.default_local_dir=": ["trainer.default_local_dir", "expected a folder"],
    "agentic.run_dir=": ["agentic.run_dir", "at least 1 character"],
    "agentic.environments.a.weight=inf": ["agentic.environments.a.weight", "finite"],
    "trainer.max_critic_ckpt_to_keep=5": ["trainer.max_critic_ckpt_to_keep", "Set only trainer.max_actor_ckpt"],
    "method=": ["method=", "expected a name"],
    "agentic.method=arpo": ["agentic.method", "method=NAME", "defaults: [{method: NAME}, _self_]"],
    "agentic=3": ["agentic", "expected a mapping"],
    "agentic.seed": ["expected key=value"],
    "~agentic.sed": ["'seed'"],
    "agentc.seed=1": ["agentc", "'agentic'"],
    "max_turns=1": ["'agentic.max_turns'"],
    "agentic.system_prompt=${nothing}": ["agentic.system_prompt", "nothing"],
    f"{ACTOR}.optim.lrr=1": [f"{ACTOR}.optim.lrr", "'lr'"],
    f"+{ACTOR}.novelty=1": [f"{ACTOR}.novelty", "no such key"],
    "+trainer.total_epoch=1": ["'total_epochs'"],
    f"{ACTOR}.optim.lr=fast": [f"{ACTOR}.optim.lr", "expected a number"],
    f"{ACTOR}.optim=3": [f"{ACTOR}.optim", "expected a mapping"],
    f"{ROLLOUT}.n=2.5": [f"{ROLLOUT}.n", "expected an integer"],
    f"{ROLLOUT}.n=0": [f"{ROLLOUT}.n", "above 0"],
    "trainer.nnodes=0": ["trainer.nnodes", "above 0"],
    "data.shuffle=sometimes": ["data.shuffle", "true or false"],
    "trainer.total_training_steps=many": ["trainer.total_training_steps", "an integer"],
    "trainer.logger=[wanbd]": ["trainer.logger", "'wandb'"],
    "algorithm.rollout_correction.loss_type=reinforce": ["loss_type", "ppo_clip"],
    f"{ROLLOUT}.val_kwargs.do_sample=true": ["do_sample", "temperature"],
    f"{ACTOR}.ppo_mini_batch_size=3": [f"{ACTOR}.ppo_mini_batch_size", "data.train_batch_size"],
    f"{ACTOR}.use_dynamic_bsz=false": ["use_dynamic_bsz", "ppo_micro_batch_size_per_gpu"],
    f"{ACTOR}.megatron.param_offload=true": [f"{ACTOR}.megatron", "cpu backend ignores"],
    f"backend=megatron {ACTOR}.fsdp_config.param_offload=true": ["fsdp_config", "megatron backend ignores"],
    f"backend=megatron {MODEL}.lora_rank=8": ["lora_rank", "megatron backend ignores"],
    f"{ROLLOUT}.gpu_memory_utilization=0.9": ["gpu_memory_utilization", "cpu backend ignores"],
    f"{MODE}=colocated_async": [MODE, "'colocate_async'"],
    f"{MODE}=colocate_async agentic.deterministic=true": [MODE, "agentic.deterministic"],
    f"{MODE}=colocate_async {SAMPLER}.max_off_policy_threshold=0": ["max_off_policy_threshold", "above 0"],
    f"{MODE}=colocate_async {SAMPLER}.max_off_policy_strategy=keep": ["max_off_policy_strategy", "drop"],
    f"{MODE}=colocate_async {SAMPLER}.sync_refill_failed_groups=true": ["sync_refill_failed_groups", "not used"],
    f"{SAMPLER}.max_off_policy_threshold=2": ["max_off_policy_threshold", f"needs {MODE}=colocate_async"],
    "data.train_files=trian.jsonl": ["data.train_files", "'train.jsonl'"],
    "data.train_files=[]": ["data.train_files", "at least one"],
    "data.train_files=mine.py": ["data.train_files", "mine.py"],
    "agentic.environments.a.train_files=train.jsonl": ["data.train_files", "agentic.environments"],
    "trainer.val_only=true": ["trainer.val_only", "no held-out"],
    "agentic.plugins=[mien.py]": ["agentic.plugins", "'mine.py'"],
    "agentic.rewards.0.table=tset.jsonl": ["agentic.rewards.0.table", "'test.jsonl'"],
    f"{MODEL}.path=./modle": [f"{MODEL}.path", "'model'"],
    f"{MODEL}.path=.": [f"{MODEL}.path", "config.json"],
    f"{MODEL}.path=null": [f"{MODEL}.path", "name the model"],
    f"agentic.strategy=roots agentic.strategy.initial=5 {ROLLOUT}.n=4": ["agentic.strategy", "initial (5)", "n (4)"],
    "agentic.strategy=wrapper agentic.strategy.inner.initial=9": ["agentic.strategy", "initial (9)"],
    "agentic.validation.strategy=roots": ["agentic.validation.strategy", "n (1)"],
    "agentic.strategy=roots agentic.tools=[game]": ["strategy 'roots'", "tool 'game'"],
    "agentic.tools=[{name:game,cache:4}]": ["agentic.tools.0", "cache", "state"],
    "agentic.shapers=[{name:bonus,wants:[gain]}]": ["agentic.shapers", "'gain'"],
    "agentic.advantage=doubled": ["agentic.advantage", "List one before it"],
    "agentic.advantage=[grpo,grpo]": ["agentic.advantage.1", "only the first"],
    "agentic.loss=[] agentic.advantage=gae": ["agentic.loss", "at least one"],
    "agentic.rewards=[]": ["agentic.rewards", "verifier"],
    "critic.enable=true": ["critic.enable", "no plugin"],
}


@pytest.mark.parametrize("overrides", MISTAKES)
def test_on_the_command_line(project, overrides):
    message = project.error(*overrides.split())
    assert [part for part in MISTAKES[overrides] if part not in message] == [], message


def test_in_a_file_the_file_is_named(project):
    message = project.error(trainer={"total_traning_steps": 3})
    assert message.startswith("trainer.total_traning_steps: no such key. Did you mean 'total_training_steps'?")
    assert "mine.yaml" in message


def test_a_method_that_cannot_take_its_arguments_is_refused(project):
    source = "from verl_agentic import Verifier\nclass Own(Verifier):\n    name = 'own'\n    def verify({}): return 1"

    def overrides(file, parameters):
        return f"agentic.plugins=[mine.py,{project.write(file, source.format(parameters))}]", "agentic.rewards=[own]"

    assert "'own' must define verify(self, episode, task)" in project.error(*overrides("few.py", "self, answer"))
    assert project.load(*overrides("any.py", "self, *given, strict=True")).environments["default"].verifiers


def test_a_template_that_never_reads_tools_needs_another_manager(project):
    project.write("model/chat_template.jinja", "You have no tools. {{ messages }}")
    assert project.error() == NO_TOOL_TEMPLATE
    assert project.load(f"{MODEL}.custom_chat_template='{{{{ tools }}}}'").environments["default"].tools


def test_rows_that_could_outgrow_the_models_context_are_refused(project):
    project.write("model/config.json", '{"max_position_embeddings": 1000}')
    assert "may grow to 1024 tokens, but the model's context is 1000" in project.error()
    assert project.load("actor_rollout_ref.rollout.max_model_len=1000").config.data.max_response_length == 512


def test_megatron_falls_back_to_rows_and_says_so(project, caplog):
    assert not project.load("backend=megatron", "agentic.pack_trees=true").pack_trees
    assert caplog.text.count("cannot pack trees") == 1
    assert project.load("backend=fsdp", "agentic.pack_trees=true").pack_trees


def test_a_model_is_refused_if_the_hub_denies_it_but_not_if_the_hub_is_out_of_reach(project, monkeypatch):
    assert project.load(f"{MODEL}.path=someone/model").config.actor_rollout_ref.model.path == "someone/model"

    def deny(url, **_):
        raise RepositoryNotFoundError("404", response=httpx.Response(404, request=httpx.Request("HEAD", url)))

    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", deny)
    assert "no model on the Hugging Face Hub" in project.error(f"{MODEL}.path=someone/model")
