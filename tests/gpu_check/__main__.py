"""Trains two steps on each backend, on one GPU, and checks generation, forks, weight sync and packed gradients."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

from tests.gpu_check.findings import FINDINGS
from verl_agentic.runs.folder import RunFolder

RECIPE = str(Path(__file__).with_name("recipe.yaml"))
SMALL_MODEL = "Qwen/Qwen2.5-0.5B-Instruct"


def run_module(module, *arguments):
    """The last line that it prints."""
    done = subprocess.run([sys.executable, "-m", module, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, f"\n{(done.stdout + done.stderr)[-3000:]}"
    return done.stdout.strip().rpartition("\n")[2]


def passes(label, check):
    try:
        print(f"ok      {label}: {check()}", flush=True)
    except AssertionError as error:
        print(f"FAILED  {label}: {error}", flush=True)
        return False
    return True


def check_backend(backend, model, folder, overrides):
    keys = [f"backend={backend}", f"actor_rollout_ref.model.path={model}", f"agentic.run_dir={folder}", *overrides]
    if not passes(f"{backend} training", partial(run_module, "verl_agentic", "train", RECIPE, *keys)):
        return False
    checks = {finding.__name__.replace("_", " "): partial(finding, RunFolder(folder)) for finding in FINDINGS}
    if backend != "megatron":
        checks["packing"] = partial(run_module, "tests.gpu_check.packing", backend, model, folder)
    results = [passes(f"{backend} {name}", check) for name, check in checks.items()]
    return all(results)


def main():
    parser = argparse.ArgumentParser(prog="make gpu-check ARGS=", description=__doc__)
    parser.add_argument("overrides", metavar="key=value", nargs="*", help="backend=NAME checks that backend alone")
    parser.add_argument("--model", help=f"the default is {SMALL_MODEL}, and a tiny random model for backend=cpu")
    arguments = parser.parse_args()
    backends = [key.removeprefix("backend=") for key in arguments.overrides if key.startswith("backend=")]
    overrides = [key for key in arguments.overrides if not key.startswith("backend=")]
    if not backends:
        backends = ["fsdp", "megatron"] if any(distributions(name="megatron-bridge")) else ["fsdp"]
    scratch, results = Path(tempfile.mkdtemp(prefix="gpu-check-")), []
    print(f"Checking {' and '.join(backends)}. The runs and their logs are kept in {scratch}.", flush=True)
    for backend in backends:
        model = arguments.model or SMALL_MODEL
        if backend == "cpu" and not arguments.model:
            from tests.kit.tiny import save_tiny_model

            model = save_tiny_model(scratch / "tiny")
        results.append(check_backend(backend, model, scratch / backend, overrides))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
