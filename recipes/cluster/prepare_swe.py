"""Downloads SWE-Gym to train on and SWE-bench Verified to hold out, and writes them where `swe_gym` looks."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from huggingface_hub import snapshot_download

from verl_agentic import InputError, Task
from verl_agentic.data import read_tasks, write_tasks

SOURCES = {"train": ("SWE-Gym/SWE-Gym", "data/train-*"), "val": ("SWE-bench/SWE-bench_Verified", "data/test-*")}


def with_image(task: Task) -> Task:
    """SWE-Gym's rows don't name their images, which aren't where SWE-bench's are."""
    image = f"docker.io/xingyaoww/sweb.eval.x86_64.{task.id.lower().replace('__', '_s_')}:latest"
    return replace(task, extra={"image": image, **task.extra})


def qualified(task: Task) -> Task:
    """Podman doesn't assume Docker Hub."""
    image = task.extra.get("image", "")
    return replace(task, extra={**task.extra, "image": f"docker.io/{image}"}) if image.startswith("swebench/") else task


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", metavar="DIR", type=Path, default=Path("data/swe_gym"))
    parser.add_argument("--train", metavar="FILE", help="a copy of the training file, not to download it")
    parser.add_argument("--val", metavar="FILE", help="a copy of the held-out file")
    arguments = parser.parse_args(words)
    try:
        for split, (repository, pattern) in SOURCES.items():
            if not (file := getattr(arguments, split)):
                file = Path(snapshot_download(repository, repo_type="dataset", allow_patterns=pattern), pattern)
            tasks = list(map(with_image if split == "train" else qualified, read_tasks(file)))
            write_tasks(arguments.out / f"{split}.parquet", tasks)
            print(f"{arguments.out / split}.parquet: {len(tasks)} tasks")
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
