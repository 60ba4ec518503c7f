"""The overrides that switch a method on and off in the toy game.

Switched off, a method is GRPO with all else that its file sets: verl's keys, and the parameters of `grpo` and
`ppo_clip`. `methods/NAME.yaml` may list overrides for `both` runs, for the one `with` the method, and for the one
`without` it, which then replace that default. In them, `{model}` is the tiny model and `{here}` is that folder.
"""

import json
from pathlib import Path

import yaml

HERE = Path(__file__).with_name("methods")
METHOD_FILES = Path(__file__).parents[2] / "recipes" / "method"
PLAIN = ("method=grpo",)
WITHOUT_GRADIENT = {"prompt_search", "meta_ttl", "mass", "tdad", "esopt", "amc"}


def switched_on(name, model):
    own = _own(name, model)
    return (f"method={name}", *own.get("both", []), *own.get("with", []))


def switched_off(name, model):
    own = _own(name, model)
    without = own["without"] if "without" in own else list(_side_settings(name))
    method = [] if any(override.startswith("method=") for override in without) else PLAIN
    return (*method, *own.get("both", []), *without)


def _own(name, model):
    file = HERE / f"{name}.yaml"
    lists = yaml.safe_load(file.read_text()) if file.exists() else {}
    return {
        key: [item.replace("{model}", str(model)).replace("{here}", str(HERE)) for item in items]
        for key, items in lists.items()
    }


def _side_settings(name):
    file = yaml.safe_load((METHOD_FILES / f"{name}.yaml").read_text())
    for section in ("actor_rollout_ref", "algorithm"):
        yield from _flattened(section, file.get(section, {}))
    for kind, plain in {"advantage": "grpo", "loss": "ppo_clip"}.items():
        choices = file["agentic"].get(kind, [])
        for choice in choices if isinstance(choices, list) else [choices]:
            if choice.get("name") == plain:
                yield from _flattened(f"agentic.{kind}", {key: choice[key] for key in choice if key != "name"})


def _flattened(key, value):
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _flattened(f"{key}.{inner}", item)
    else:
        yield f"{key}={json.dumps(value)}"
