"""Real engines, on an image made of this machine's programs. Name them: CONTAINER_ENGINES="docker podman apptainer"."""

import asyncio
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.tools.helpers import task_with
from tests.workspaces.helpers import as_call, outputs, reward, session_results, solve, write
from verl_agentic import InfrastructureError, Setup
from verl_agentic_methods.workspaces.workspace import Workspace

pytestmark = pytest.mark.slow

PROGRAMS = ["bash", "cat", "cp", "head", "ls", "sleep", "tail", "timeout"]
DOCKERFILE = "FROM scratch\nCOPY root /\nENV PATH=/bin\nWORKDIR /app\n"


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    folder, programs = tmp_path_factory.mktemp("image"), [shutil.which(name) for name in PROGRAMS]
    libraries = re.findall(r"(/\S+) \(0x", subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout)
    write(folder, {"Dockerfile": DOCKERFILE, "root/app/given": "from the image\n", "root/etc/motd": "hello\n"})
    for source, target in [
        *zip(programs, (f"/bin/{name}" for name in PROGRAMS), strict=True),
        *zip(libraries, libraries, strict=True),
    ]:
        (folder / f"root{target}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder / f"root{target}")
    for name in ("dev", "proc", "sys", "tmp", "var/tmp"):
        (folder / "root" / name).mkdir(parents=True)
    (folder / "root/bin/sh").symlink_to("bash")
    return folder


@pytest.fixture(scope="module", params=os.environ.get("CONTAINER_ENGINES", "").split())
def setting(request, context):
    """A tool's parameters, and the columns that give a task the image."""
    engine = request.param
    if engine == "apptainer":
        yield {"tool": {"engine": engine}, "image": str(context / "root"), "workdir": "/app"}
        return
    image = f"localhost/verl-agentic-{context.name}-{engine}"
    subprocess.run([engine, "build", "--quiet", "--tag", image, context], check=True, capture_output=True)
    yield {"tool": {"engine": engine}, "image": image}
    left = containers(engine, image, "--all")
    subprocess.run([engine, "rmi", image], capture_output=True)
    assert not left


def containers(engine, image, *options):
    command = [engine, "ps", "--quiet", "--filter", f"ancestor={image}", *options]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def with_limits(setting, **limits):
    return setting | {"tool": setting["tool"] | limits}


def test_the_images_files_are_the_workspace_and_the_rest_is_read_only(setting, tmp_path):
    write(tmp_path, {"secret": "s3cret"})
    steps = [
        "echo more >> given; echo bye > /etc/motd; cd /etc",
        "cat /app/given /app/made motd; echo err >&2; exit 125",
    ]
    steps += [f"echo > /bin/new || cat {tmp_path}/secret || tail -n +3 /proc/net/dev"]
    _, second, third = outputs(*steps, setup="echo set up > made", folders=["/etc"], **setting)
    assert second == "from the image\nmore\nset up\nbye\nerr\n[Exit status 125]"
    assert "Read-only" in third and "No such file" in third and "eth0" not in third


def test_the_model_cannot_make_its_container_look_dead(setting):
    attack, greedy = "kill -INT 1; kill 1; kill -9 1 -1; kill -9 $$", "head -c 300M /dev/zero | tail"
    killed, memory = session_results(attack, greedy, **with_limits(setting, memory_mb=64))
    assert killed.status == memory.status == "error" and re.search("memory.* 64 MB", memory.text)


def test_files_outlast_a_timeout(setting):
    texts = outputs("echo kept > a; sleep 600", "cat a", **with_limits(setting, time_limit=10))
    assert texts == ["[Stopped after 10 s]", "kept"]


def test_hidden_tests_run_in_the_image(setting):
    columns = {"tests": {"check": '[ "$(cat given)" = fixed ]'}, "test_command": "echo > /bin/installed && . ./check"}
    assert (reward("echo fixed > given", **columns, **setting), reward(**columns, **setting)) == (1, 0)


def test_a_dead_container_is_the_infrastructures_fault(setting):
    engine = setting["tool"]["engine"]
    if engine == "apptainer":
        pytest.skip("it has no command that kills a container")

    async def run():
        session = await Workspace(engine=engine).open(task_with(image=setting["image"], workdir="/app"), 0)
        call = asyncio.create_task(session.call(as_call("sleep 50")))
        while not (running := await asyncio.to_thread(containers, engine, setting["image"])) and not call.done():
            await asyncio.sleep(0.5)
        subprocess.run([engine, "kill", *running], check=True, capture_output=True)
        try:
            await call
        finally:
            await session.close()

    with pytest.raises(InfrastructureError, match="died or did not start"):
        asyncio.run(run())
    assert (
        "did not start" in solve(test_command="true", tool={"engine": engine}, image="Not An Image").labels["failure"]
    )


def test_a_dockerfile_is_built(setting, context):
    engine, dockerfile = setting["tool"]["engine"], str(context / "Dockerfile")
    if engine == "apptainer":
        with pytest.raises(ValueError, match="cannot build"):
            Workspace(engine=engine).check(Setup(tasks=[task_with(dockerfile=dockerfile)]))
        return

    async def run():
        session = await Workspace(engine=engine).open(task_with(dockerfile=dockerfile), 0)
        result = await session.call(as_call("cat given"))
        await session.close()
        subprocess.run([engine, "rmi", session.site.image], check=True, capture_output=True)
        return result.text

    assert asyncio.run(run()) == "from the image"


def test_a_missing_image_file_is_named():
    with pytest.raises(ValueError, match=re.escape(str(Path("gone.sif").absolute()))):
        Workspace(engine="apptainer").check(Setup(tasks=[task_with(image="gone.sif")]))


def test_a_client_that_loses_the_status_passes_no_test(tmp_path, monkeypatch):
    write(tmp_path, {"docker": "#!/bin/sh\n"})
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    episode = solve(test_command="false", tool={"engine": "docker"}, image="x")
    assert "died or did not start (status 0)" in episode.labels["failure"]
