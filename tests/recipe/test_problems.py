"""One message has all of a recipe's problems, each with the line to write instead."""

import re
import shlex

import pytest

ACTOR, ROLLOUT, MODEL = (f"actor_rollout_ref.{name}" for name in ("actor", "rollout", "model"))

LINES = {
    "trainer.total_epoch=3": "trainer.total_epochs=3",
    f"{ACTOR}.optim.lr=fast": f"{ACTOR}.optim.lr=1e-06",
    f"{ACTOR}.grad_clip=0.5": f"{ACTOR}.optim.clip_grad=0.5",
    "data.use_shm=true": "~data.use_shm",
    "trainer.logger=[console,wanbd]": 'trainer.logger=["console", "wandb"]',
    f"{ROLLOUT}.top_p=2": f"{ROLLOUT}.top_p=1",
    "data.val_files=tset.jsonl": "data.val_files=test.jsonl",
    "agentic.max_truns=2": "agentic.max_turns=2",
    "agentic.seed=-1": "agentic.seed=0",
    "agentic.strategy.name=rooots": "agentic.strategy.name=roots",
    "agentic.tools.0.timout=1": "agentic.tools.0.timeout=1",
    "agentic.tools.0.backoff=soon": "agentic.tools.0.backoff=0.5",
    "agentic.rewards.0.table=trian.jsonl": "agentic.rewards.0.table=train.jsonl",
    f"{ACTOR}.ppo_mini_batch_size=3": f"{ACTOR}.ppo_mini_batch_size=1",
    "critic.enable=true": "~critic.enable",
    f"{MODEL}.path=./modle": f"{MODEL}.path=./model",
}


def test_all_are_reported_at_once_and_their_lines_mend_them(project):
    count, *problems = project.error(*LINES).split("\n\n")
    lines = [shlex.split(re.split(r"(?:Write|example|add):? (?=\S+=|')", problem)[-1])[0] for problem in problems]
    assert count == f"{len(LINES)} problems:" and sorted(lines) == sorted(LINES.values())
    assert project.load(*(line for line in lines if not line.startswith("~"))).max_failure_rate


def test_unreadable_overrides_and_failed_checks_are_among_them(project):
    plugins = ["agentic.strategy={name:roots,initial:99}", "agentic.shapers=[{name:bonus,wants:[gain]}]"]
    message = project.error("agentic.seed", "agentic.tools.4.timeout=1", "agentic.rewards=[]", *plugins)
    causes = ["5 problems", "expected key=value", "no such item", "nothing scores", "initial (99)", "'gain'"]
    assert [cause for cause in causes if cause not in message] == []


@pytest.mark.parametrize(
    "overrides",
    [
        "agentic.rewards=[noe]",
        "agentic.plugins=[mien.py]",
        "agentic.plugins=[broken.py]",
        "agentic.loss.name=ppo_clop",
        "agentic.strategy={name:rooots,initial:3}",
        "agentic.shapers=[{name:bnous,offers:[gain]},{name:bonus,wants:[gain]}]",
        f"data.train_batch_size=few {ACTOR}.ppo_mini_batch_size=3",
        "data.train_files=trian.jsonl",
        "data.val_files=tset.jsonl trainer.val_only=true",
        f"{MODEL}.path=./modle",
    ],
)
def test_what_only_follows_from_a_problem_is_not_another(project, overrides):
    project.write("broken.py", "import absent_package")
    assert "problems:" not in project.error(*overrides.split())


def test_a_misspelt_credential_is_not_repeated(project):
    assert "made-up" not in project.error("agentic.tools=[{name:mcp,url:x,haeders:{authorization:made-up-3e1}}]")
