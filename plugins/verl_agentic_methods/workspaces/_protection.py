"""Which of the model's changes the tests get: none that could change the tests, or how they are run."""

import os
import re
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property
from posixpath import dirname

from verl_agentic_methods.workspaces._files import Changes, on_host, resolve, within
from verl_agentic_methods.workspaces._site import Site
from verl_agentic_methods.workspaces._spec import HOME

# What Python or pytest loads unasked, and the packages that run the tests.
_HOOKS = (
    *("conftest", "conftest.*", "sitecustomize", "sitecustomize.*", "usercustomize", "usercustomize.*", "*.pyc"),
    *("__pycache__", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", ".pytest_cache", "pyvenv.cfg"),
    *("*.dist-info", "*.egg-info", "site-packages", "dist-packages", "node_modules"),
)
# What matters too if the tests lie among the model's files.
_AROUND_TESTS = (
    *("tests", "test", "test_*.py", "*_test.py", "tests.py", "*_test.go", "*.test.*", "runtests.*", "run_tests.*"),
    *("pyproject.toml", "setup.cfg", "setup.py", "tox.ini", ".git", ".gitattributes"),
)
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
        return in_venv or bool(self._protected.search(name)) or self._hides_a_module(path)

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
        return _pattern([*_HOOKS, *spec.protect, *(() if isinstance(spec.tests, str) else (*_AROUND_TESTS, *run))])

    @cached_property
    def _editable(self) -> re.Pattern[str]:
        return _pattern(self.site.spec.editable)

    @cached_property
    def _virtual_environments(self) -> list[str]:
        return [dirname(path) for path in self.site.base.listing if path.endswith("/pyvenv.cfg")]


def _pattern(globs: Iterable[str]) -> re.Pattern[str]:
    """Finds the paths that match a glob or lie in a folder that does. One with a slash starts at the working folder."""
    parts = []
    for glob in (glob.removeprefix("./").rstrip("/") for glob in globs):
        body = translate(glob).removesuffix(r"\Z").replace(".*", "[^/]*")
        parts.append(f"{'^' if '/' in glob else '(?:^|/)'}{body}(?:/|\\Z)")
    return re.compile("|".join(parts) or "(?!)")
