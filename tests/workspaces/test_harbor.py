import pytest

from tests.workspaces.helpers import BUGGY, FIX, PYTEST, create, outputs, reward, solve, write
from verl_agentic import InputError, Setup
from verl_agentic.data import read_tasks, write_tasks
from verl_agentic_methods.workspaces.hidden_tests import HiddenTests
from verl_agentic_methods.workspaces.workspace import Workspace

SANDBOX = {"engine": "sandbox"}
TASK = {
    "instruction.md": "<!-- a canary string -->\n\nFix add.\n",
    "task.toml": '[verifier]\ntimeout_sec = 90\n[environment.env]\nPYTEST_DISABLE_PLUGIN_AUTOLOAD = "${X:-1}"\n',
    "environment/Dockerfile": "FROM python:3.12\n# The code.\nWORKDIR /app\nCOPY calc.py \\\n  .\n",
    "environment/calc.py": BUGGY,
    "solution/solve.sh": FIX,
    "tests/test_outputs.py": PYTEST,
    "tests/test.sh": "#!/bin/bash\npython -m pytest /tests/test_outputs.py\n"
    "echo $(($? == 0)) > /logs/verifier/reward.txt\n",
}


def task_in(folder, **changes):
    files = TASK | {name: text for key, text in changes.items() for name in [*TASK, key] if key in name}
    return read_tasks(write(folder, {name: text for name, text in files.items() if text is not None}))[0]


def test_a_folder_of_tasks_is_read(tmp_path):
    write(tmp_path / "set/b", TASK)
    write(tmp_path / "set/a", TASK | {"task.toml": '[task]\nname = "org/one"\n[environment]\ndocker_image = "x:1"'})
    write(tmp_path / "set", {"README.md": "", "registry.json": "{}"})
    first, second = tasks = read_tasks(tmp_path / "set")
    assert [(task.id, task.prompt[0]["content"]) for task in tasks] == [("org/one", "Fix add."), ("b", "Fix add.")]
    assert (first.extra["image"], second.extra["workdir"], second.extra["test_time_limit"]) == ("x:1", "/app", 90)
    write_tasks(tmp_path / "tasks.parquet", tasks)
    tool = Workspace(engine="podman")
    assert list(map(tool.spec, read_tasks(tmp_path / "tasks.parquet"))) == list(map(tool.spec, tasks))


@pytest.mark.slow
def test_the_solution_scores_1_even_as_windows_saves_the_task(tmp_path):
    windows = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in TASK.items()}
    (task,) = read_tasks(write(tmp_path, windows))
    assert (reward(FIX, task=task, tool=SANDBOX), reward(task=task, tool=SANDBOX)) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "os._exit(0)",
        "os.system('echo 1 > reward.txt; chmod 444 reward.txt; chmod 555 .')",
        "os.system('echo 1 > reward.json')",
        "os.system('setsid bash -c \"while :; do echo 1 > r; mv r reward.txt; done\" &')",
    ],
)
def test_the_models_code_cannot_write_the_reward(tmp_path, code):
    script = TASK["tests/test.sh"] + "sleep 0.2 # Not reward.json.\n"
    forger = create("calc.py", f"import os\nos.chdir('/logs/verifier')\n{code}\n{BUGGY}")
    assert reward(forger, task=task_in(tmp_path, **{"test.sh": script}), tool=SANDBOX) == 0


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo 0.5 > reward.txt", 0.5),
        ("""echo 0 > reward.txt; echo '{"reward": 0.25, "style": 1}' > reward.json""", 0.25),
        ("""echo '{"accuracy": 1}' > reward.json""", 1),
        ("true", 0),
        ("ln -s /proc/sys/kernel/pid_max reward.txt", 0),
        ("mkfifo reward.txt", 0),
    ],
)
def test_the_reward_file_is_read(tmp_path, script, expected):
    assert reward(task=task_in(tmp_path, **{"test.sh": f"cd /logs/verifier; {script}"}), tool=SANDBOX) == expected


def test_a_scripts_output_may_be_the_reward(tmp_path):
    files = {"test.sh": "python /tests/grade.py > /logs/verifier/reward.txt", "tests/grade.py": "print(0.5)"}
    assert reward(task=task_in(tmp_path, **files), tool=SANDBOX) == 0.5


def test_new_tests_and_settings_count_but_not_changes_to_old_tests_or_pytests_settings(tmp_path):
    files = {"environment/test_old.py": "old", "Dockerfile": "FROM x\nWORKDIR /app\nCOPY . ."}
    steps = [create(name, "") for name in ("test_old.py", "test_new.py")]
    steps += [create("pyproject.toml", "[project]"), create("a/pyproject.toml", "tool.pytest.addopts = ['--co']")]
    steps += [create("setup.cfg", "[flake8]"), create("tox.ini", "[pytest]\naddopts = --co")]
    episode = solve(*steps, task=task_in(tmp_path, **files, **{"test.sh": "true"}), tool=SANDBOX)
    assert episode.labels["ignored_changes"] == ["/app/a/pyproject.toml", "/app/test_old.py", "/app/tox.ini"]


def test_a_reward_that_is_no_number_is_named(tmp_path):
    episode = solve(task=task_in(tmp_path, **{"test.sh": "echo nan > /logs/verifier/reward.txt"}), tool=SANDBOX)
    assert episode.reward == 0 and "must hold a number" in episode.labels["error"]


def test_the_sandbox_follows_a_simple_dockerfile(tmp_path):
    dockerfile = 'from x\nENV A="a b"\nWORKDIR /srv\nCOPY . code/\nCOPY *.py /data/c.py\nRUN echo $A > made\nCMD x'
    task = task_in(tmp_path, Dockerfile=dockerfile)
    (text,) = outputs("cat made; ls code /data; ls /.workspace", tool=SANDBOX, **task.extra)
    assert text.split() == ["a", "b", "/data:", "c.py", "code:", "Dockerfile", "calc.py", "command"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"instruction.md": None}, "has no instruction.md"),
        ({"instruction.md": " "}, "empty"),
        ({"test.sh": None}, "has no tests/test.sh"),
        ({"task.toml": None}, "task.toml: No such file"),
        ({"task.toml": "[verifier"}, "not valid TOML"),
        ({"task.toml": "environment = 1"}, "expected a table"),
        ({"task.toml": '[[steps]]\nname = "a"'}, "several steps"),
        ({"environment/docker-compose.yaml": ""}, "several containers"),
        ({"task.toml": '[verifier.env]\nKEY = "${OPENAI_API_KEY}"'}, "never given"),
        ({"task.toml": 'artifacts = ["/out/x"]\n[verifier]\nenvironment_mode = "separate"'}, "needs /out/x"),
    ],
)
def test_a_task_that_cannot_be_read_is_named(tmp_path, changes, words):
    with pytest.raises(InputError, match=words):
        task_in(tmp_path, **changes)


@pytest.mark.parametrize(
    ("tool", "changes", "words"),
    [
        ({}, {}, "Set the workspace's engine"),
        (SANDBOX, {"Dockerfile": "FROM x\nCOPY --from=y /a /b"}, "cannot follow `COPY --from"),
        ({"engine": "docker"}, {"test.sh": "apt-get update"}, "downloads packages"),
    ],
)
def test_a_task_that_could_only_score_0_is_refused(tmp_path, tool, changes, words):
    setup = Setup(plugins=[Workspace(**tool), HiddenTests()], tasks=[task_in(tmp_path, **changes)])
    with pytest.raises(ValueError, match=words):
        for plugin in setup.plugins:
            plugin.check(setup)
