"""Writes the benchmark's own split of a τ²-bench domain, as train.jsonl and val.jsonl."""

import argparse
import json
from pathlib import Path

from verl_agentic import InputError, Task
from verl_agentic.data import write_tasks


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of github.com/sierra-research/tau2-bench")
    parser.add_argument("domain", help="airline, retail or telecom")
    parser.add_argument("--out", metavar="DIR", type=Path, help="the default is data/tau2_DOMAIN")
    arguments = parser.parse_args(words)
    file = arguments.checkout / "data" / "tau2" / "domains" / arguments.domain / "split_tasks.json"
    out = arguments.out or Path("data", f"tau2_{arguments.domain}")
    try:
        splits = json.loads(file.read_bytes())
        ids = {"train": splits["train"], "val": splits["test"]}
        for split, own in ids.items():
            tasks = [Task(id, [], extra={"domain": arguments.domain, "task": id}) for id in own]
            write_tasks(out / f"{split}.jsonl", tasks)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"{file} gives no splits named train and test: {error}")
    except InputError as error:
        parser.error(str(error))
    print(f"{out}: {len(ids['train'])} training tasks and {len(ids['val'])} held-out tasks")


if __name__ == "__main__":
    main()
