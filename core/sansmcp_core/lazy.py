"""Exports that are imported on first use, since each class costs start-up time.

A package lists each export twice: as an import under `TYPE_CHECKING`, which is all that type checkers and editors
understand, and in a table for run time. To make one from the other, the package would have to read its own source or a
stub as it runs, and a frozen program, such as one that PyInstaller builds, has neither. `tests/test_layers.py` keeps
the two lists equal instead.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any


def export_lazily(namespace: dict[str, Any], homes: Mapping[str, str]) -> None:
    """Give a module's `namespace` its `__all__`, `__getattr__` and `__dir__`.

    `homes` maps a module to the names that it provides, with spaces between. A name that is the last part of its
    module's own stands for that module.
    """
    home_of = {name: home for home, names in homes.items() for name in names.split()}

    def get(name: str) -> Any:
        if name not in home_of:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        module = import_module(home_of[name], namespace["__package__"])
        namespace[name] = module if module.__name__.endswith(f".{name}") else getattr(module, name)
        return namespace[name]

    namespace.update(__all__=sorted(home_of), __getattr__=get, __dir__=lambda: sorted({*namespace, *home_of}))


class LazyModule:
    """Stands for a module in a quoted annotation, and loads it when the annotation is resolved."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._name), name)
