"""Prints reasoning-gym tasks as JSON Lines, for the `reasoning_gym` verifier."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from verl_agentic_methods._shared.loading import require_extra


def make_rows(name: str, size: int, seed: int, config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    require_extra("reasoning_gym", "reasoning-gym")
    import reasoning_gym

    dataset = reasoning_gym.create_dataset(name, size=size, seed=seed, **config)
    for index, entry in enumerate(dataset):
        stored = json.loads(json.dumps(entry, default=str))
        if dataset.score_answer(entry["answer"], stored) != dataset.score_answer(entry["answer"], entry):
            raise ValueError(f"the tasks of {name} score differently once they are stored as JSON")
        yield {
            "id": f"{name}-{seed + index}",
            "prompt": stored["question"],
            "reward_model": {"ground_truth": stored["answer"]},
            "data_source": name,
            # As text, since parquet would give each dataset's objects the keys of all the others.
            "metadata": json.dumps(stored["metadata"]),
            "config": json.dumps(config),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", help="names such as chain_sum or countdown")
    parser.add_argument("--size", type=int, default=100, help="tasks of each dataset")
    parser.add_argument("--seed", type=int, default=0, help="task i has seed + i, so keep splits --size apart")
    parser.add_argument("--config", type=json.loads, default={}, help="the datasets' settings, as a JSON object")
    options = parser.parse_args()
    try:
        rows = [row for name in options.datasets for row in make_rows(name, options.size, options.seed, options.config)]
    except (ValueError, TypeError, AssertionError) as error:
        parser.error(str(error))
    print(*map(json.dumps, rows), sep="\n")


if __name__ == "__main__":
    main()
