"""The libraries that only some models need."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any


def require(module: str, needed_by: str, package: str | None = None) -> Any:
    """Import `module`, or say how to install it. `package` is pip's name for it, if that differs."""
    top = module.partition(".")[0]
    if find_spec(top) is None:
        raise ModuleNotFoundError(f"{needed_by} needs {top}: install it with `pip install {package or top}`", name=top)
    return import_module(module)
