"""Importing the Python files that a recipe names."""

import hashlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from verl_agentic.errors import InputError, nearest


def import_file(path: str | Path) -> ModuleType:
    """Imports a Python file, once in a process. As a script can, it may import the modules beside it."""
    file = Path(path).expanduser().resolve()
    name = f"verl_agentic_file_{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"
    if name in sys.modules:
        return sys.modules[name]
    if not file.is_file():
        raise InputError(f"{path}: no such file. {nearest(file.name, (f.name for f in file.parent.glob('*.py')))}")
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise InputError(f"{path}: not a Python file")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # Last, so that a file such as math.py hides no installed module.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        where = f" at line {lines[-1]}" if lines else ""
        raise InputError(f"{path} failed to import{where}: {type(error).__name__}: {error}") from error
    return module
