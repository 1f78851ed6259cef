"""Whole fits, of any kind, that are saved inside another's file."""

from collections.abc import Mapping
from dataclasses import dataclass

from survstat.formula.storage import format_version
from survstat.results.fit import Fit
from survstat.results.header import write_header
from survstat.results.loading import read_fit
from survstat.results.saving import Codec, Reader, Writer, require

_FIRST_FORMAT = 4


def nesting_version(*fits: Fit) -> int:
    """The `_format_version` of a fit that holds these."""
    return max(_FIRST_FORMAT, *(max(fit._format_version, format_version(fit.design)) for fit in fits))


@dataclass(frozen=True)
class NestedFit(Codec):
    """A JSON object like the top of a file, and arrays whose names begin with its key and a full stop."""

    def write(self, file: Writer, key: str, value: Fit) -> None:
        own = Writer()
        own.write(value)
        for name, array in own.arrays.items():
            file.put_array(f"{key}.{name}", array)
        file.values[key] = write_header(value) | {"fit": own.values}

    def read(self, file: Reader, key: str) -> Fit:
        require(isinstance(file.values[key], dict), f"its {key} is not a JSON object")
        prefix = f"{file.prefix}{key}."
        arrays = {name.removeprefix(prefix): array for name, array in file.arrays.items() if name.startswith(prefix)}
        return read_fit(file.values[key], arrays, file.env, file.network)


@dataclass(frozen=True)
class NestedFits(Codec):
    """A JSON object that has a `NestedFit` under each name."""

    def write(self, file: Writer, key: str, value: Mapping[str, Fit]) -> None:
        named = file.within(file.values.setdefault(key, {}))
        for name, fit in value.items():
            NestedFit().write(named, name, fit)

    def read(self, file: Reader, key: str) -> dict[str, Fit]:
        require(isinstance(file.values[key], dict), f"its {key} is not a JSON object")
        named = file.within(file.values[key])
        return {name: NestedFit().read(named, name) for name in named.values}
