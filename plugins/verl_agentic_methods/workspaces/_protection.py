"""Which of the model's changes the tests get: none that could change the tests, or how they are run."""

import os
import re
import sys
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property, lru_cache
from posixpath import basename, dirname

from verl_agentic_methods.workspaces._files import Blob, Changes, on_host, resolve, within
from verl_agentic_methods.workspaces._site import Site
from verl_agentic_methods.workspaces._spec import HOME

# What Python or pytest loads unasked, and the packages that run the tests.
_HOOKS = (
    *("conftest", "conftest.*", "sitecustomize", "sitecustomize.*", "usercustomize", "usercustomize.*", "*.pyc"),
    *("__pycache__", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", ".pytest_cache", "pyvenv.cfg"),
    *("*.dist-info", "*.egg-info", "site-packages", "dist-packages", "node_modules"),
)
_TESTS = ("tests", "test", "test_*.py", "*_test.py", "tests.py", "*_test.go", "*.test.*", "runtests.*", "run_tests.*")
_CONFIGURATION = ("pyproject.toml", "setup.cfg", "tox.ini")
_AROUND_TESTS = (*_TESTS, *_CONFIGURATION, "setup.py", ".git", ".gitattributes")
"""What matters too if the hidden tests lie among the model's files."""
_RUN_BY = {r"\bmake\b": ("Makefile", "makefile", "GNUmakefile"), r"\b(npm|yarn|pnpm)\b": ("package.json", ".npmrc")}
_RUNNERS = {"pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py", "tomli", "unittest", "pip"}
_MODULE = re.compile(r"(.*?)/(\w+)(\.py|(\.[\w-]+)?\.so|/__init__\.[\w.-]+)")
_PROGRAMS = ("/bin", "/lib", "/usr", "/opt")


@dataclass
class Protection:
    site: Site
    changes: Changes
    hidden: Collection[str]
    """The absolute paths at which the tests will be put among the model's files."""
    prompt: str

    def allowed(self) -> Changes:
        return {path: entry for path, entry in self.changes.items() if not self._is_refused(path)}

    def _is_refused(self, path: str) -> bool:
        entry = self.changes[path]
        if entry and isinstance(entry.content, str) and not self._is_harmless_link(path):
            return True
        return self._is_protected(path)

    def _is_protected(self, path: str) -> bool:
        if any(within(path, hidden.removesuffix(".py")) or path == hidden for hidden in self.hidden):
            return True
        if within(path, HOME) and not within(self.site.workdir, HOME):
            return True
        name = path.removeprefix(f"{self.site.workdir}/") if within(path, self.site.workdir) else path
        if path == self.site.workdir or self._editable.search(name):
            return False
        in_venv = any(within(path, folder) for folder in self._virtual_environments)
        if in_venv or self._protected.search(name) or self._hides_a_module(path):
            return True
        # Tests from outside may ask for new tests or other settings, and may also run the tests that were there.
        was_a_file = self.site.base.listing.get(path, "d")[0] != "d"
        return bool(was_a_file and _pattern(_TESTS).search(name)) or self._configures_pytest(path)

    def _configures_pytest(self, path: str) -> bool:
        entry, base = self.changes[path], self.site.base
        if not entry or entry.content is None or basename(path) not in _CONFIGURATION:
            return False
        if not isinstance(entry.content, Blob):
            return True
        before = on_host(base.root, path).read_bytes() if base.listing.get(path, "d")[0] == "f" else b""
        return _pytest_settings(path, entry.content.path.read_bytes()) != _pytest_settings(path, before)

    def _hides_a_module(self, path: str) -> bool:
        """Whether it is new, and `import` would find it in place of the standard library's or the test runner's."""
        is_link = self._target(path) is not None
        module = _MODULE.fullmatch(path) or (_MODULE.fullmatch(f"{path}.py") if is_link else None)
        if not module or path in self.site.base.listing:
            return False
        folder, name = module[1], module[2]
        if self._exists(f"{folder}/__init__.py") and folder != self.site.workdir and not self._holds_tests(folder):
            return False
        return name in _RUNNERS or (name in sys.stdlib_module_names and f"{name}.py" not in self.prompt)

    def _is_harmless_link(self, path: str) -> bool:
        """One to the tests' own files would pass a comparison with them. Such a link leads nowhere until they come."""
        target = resolve(path, self._target)
        if target is None:
            return False
        if not any(within(target, folder) for folder in self.site.folders):
            # We cannot see the system's own links, so `..` after one of them might lead anywhere.
            return any(within(target, folder) for folder in _PROGRAMS) and ".." not in str(self._target(path))
        return self._exists(target) and not any(within(hidden, target) for hidden in self.hidden)

    def _holds_tests(self, folder: str) -> bool:
        """Such a folder is on the path of a test script, and is no package unless the task made it one."""
        is_package = f"{folder}/__init__.py" in self.site.base.listing
        return not is_package and any(dirname(hidden) == folder for hidden in self.hidden)

    def _exists(self, path: str) -> bool:
        return self.changes[path] is not None if path in self.changes else path in self.site.base.listing

    def _target(self, path: str) -> str | None:
        if path in self.changes:
            entry = self.changes[path]
            return entry.content if entry and isinstance(entry.content, str) else None
        base = self.site.base
        return os.readlink(on_host(base.root, path)) if base.listing.get(path, "f")[0] == "l" else None  # noqa: PTH115

    @cached_property
    def _protected(self) -> re.Pattern[str]:
        spec = self.site.spec
        run = [name for word, names in _RUN_BY.items() if re.search(word, spec.test_command or "") for name in names]
        return _pattern((*_HOOKS, *spec.protect, *(() if isinstance(spec.tests, str) else (*_AROUND_TESTS, *run))))

    @cached_property
    def _editable(self) -> re.Pattern[str]:
        return _pattern(tuple(self.site.spec.editable))

    @cached_property
    def _virtual_environments(self) -> list[str]:
        return [dirname(path) for path in self.site.base.listing if path.endswith("/pyvenv.cfg")]


def _pytest_settings(path: str, content: bytes) -> object:
    text = content.decode(errors="replace")
    if not path.endswith(".toml"):
        return re.findall(r"(?s)pytest\].*?(?=\n\[|\Z)", text)
    try:
        return tomllib.loads(text).get("tool", {}).get("pytest")
    except (ValueError, AttributeError, RecursionError):  # pytest will fail on it too.
        return None


@lru_cache
def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    """Finds the paths that match a glob or lie in a folder that does. One with a slash starts at the working folder."""
    parts = []
    for glob in (glob.removeprefix("./").rstrip("/") for glob in globs):
        body = translate(glob).removesuffix(r"\Z").replace(".*", "[^/]*")
        parts.append(f"{'^' if '/' in glob else '(?:^|/)'}{body}(?:/|\\Z)")
    return re.compile("|".join(parts) or "(?!)")
