"""Packages whose public names are imported when first used, so that a program pays only for the models it calls."""

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from survstat._util.extras import require


def attach(
    package: str, file: str, needs: str | None = None
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """`__getattr__`, `__dir__` and `__all__` for a package, from the imports in the stub beside its `file`.

    `needs` is an optional library without which some of those imports fail.
    """
    stub = ast.parse(Path(file).with_suffix(".pyi").read_text(encoding="utf-8"))
    homes = {
        alias.name: str(node.module) for node in stub.body if isinstance(node, ast.ImportFrom) for alias in node.names
    }

    def find(name: str) -> Any:
        if (home := homes.get(name, package)) != package:
            try:
                value = getattr(import_module(home), name)
            except ImportError:
                if needs:
                    require(needs, f"{package}.{name}")
                raise
        elif name.isidentifier() and not name.startswith("_") and find_spec(f"{package}.{name}"):
            value = import_module(f"{package}.{name}")
        else:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        setattr(sys.modules[package], name, value)
        return value

    return find, lambda: sorted(homes), sorted(homes)
