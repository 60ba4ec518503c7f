"""A new plugin package: the template, with one of its examples under another name."""

import importlib.util
import re
from pathlib import Path

from verl_agentic.errors import InputError, nearest
from verl_agentic.plugin.registry import Registry

_PACKAGE = Path(__file__).parents[1]
# A wheel has the template inside the package, and a clone has it beside.
TEMPLATE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parent / "plugins" / "template"
_MODULE = "verl_agentic_template"

CHOSEN_BY = {
    "selector": "agentic.selectors=[{}]",
    "searcher": "agentic.searcher={}",
    "strategy": "agentic.strategy={}",
    "guide": "agentic.guides=[{}]",
    "agent": "agentic.agent={}",
    "guard": "agentic.guards=[{}]",
    "environment": "agentic.environment={}",
    "tool_manager": "agentic.tool_manager={}",
    "tool": "agentic.tools=[calculator,{}]",
    "signal": "agentic.signals=[{}]",
    "reward": "agentic.rewards=[exact_match,{}]",
    "shaper": "agentic.shapers=[{}]",
    "advantage": "agentic.advantage={}",
    "loss": "agentic.loss={}",
}
"""Each of the template's examples, and the override that adds it to the demo."""

_README = """\
# {project}

The {kind} `{name}` for verl-agentic, in `{module}/{kind}.py`. Install it on every machine that runs Ray workers.

```sh
pip install --editable . pytest
pytest                            # the conformance suite
verl-agentic plugins {name}
verl-agentic validate demo '{override}'
```
"""


def write_package(kind: str, name: str, folder: Path) -> Path:
    """Writes the package into the folder, and returns the file that holds the plugin."""
    module = f"verl_agentic_{name.replace('-', '_')}"
    _refuse_mistakes(kind, name, module, folder)
    project = module.replace("_", "-")
    renamed = {_MODULE: module, _MODULE.replace("_", "-"): project}

    def copied(path: str) -> str:
        text = (TEMPLATE / path).read_text("utf-8")
        return re.sub("|".join(renamed), lambda found: renamed[found[0]], text)

    class_name = re.sub("[_-]", "", f"{name.removesuffix(f'_{kind}')}_{kind}".title())
    source = re.sub(r"^class \w+", f"class {class_name}", copied(f"{_MODULE}/{kind}.py"), count=1, flags=re.MULTILINE)
    override = CHOSEN_BY[kind].format(name)
    files = {
        "README.md": _README.format(project=project, kind=kind, name=name, module=module, override=override),
        "pyproject.toml": copied("pyproject.toml"),
        "tests/test_conformance.py": copied("tests/test_conformance.py"),
        f"{module}/__init__.py": copied(f"{_MODULE}/__init__.py"),
        f"{module}/{kind}.py": re.sub(r'    name = "\w+"', f'    name = "{name}"', source, count=1),
    }
    try:
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}") from None
    return folder / module / f"{kind}.py"


def _refuse_mistakes(kind: str, name: str, module: str, folder: Path) -> None:
    if kind not in CHOSEN_BY:
        raise InputError(f"there is no kind '{kind}'. {nearest(kind, CHOSEN_BY)}")
    if not re.fullmatch("[a-z][a-z0-9]*([_-][a-z0-9]+)*", name):
        raise InputError(f"'{name}' cannot name a plugin: use small letters, digits and _, as in my_{kind}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists. Choose another name, or another folder with --out")
    if entry := Registry().get("reward" if kind == "shaper" else kind, name):
        raise InputError(f"{entry.package} already has the {entry.plugin.kind} '{name}'")
    if importlib.util.find_spec(module):
        raise InputError(f"the package would be {module}, and one of that name is installed. Choose another name")
