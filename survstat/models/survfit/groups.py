"""Naming the groups of a survfit or a test by their levels, as "Placebo", where R's label is "arm=Placebo"."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

from survstat._util.errors import InputError, warn
from survstat._util.report import listing
from survstat.data.columns import label

GroupName = str | float | tuple[str | float, ...] | None


@dataclass(frozen=True)
class Groups:
    """R's `labels` for the groups, and the `variables` that were crossed to make them."""

    labels: Sequence[str]
    variables: Sequence[str] = ()  # with none, each label is its own level

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def levels(self) -> list[tuple[str, ...]]:
        """For each group, its level of each variable."""
        # A call of strata() labels numbers with their variable's name, and text with nothing.
        names = [None if name.startswith("strata(") else name for name in self.variables]
        prefixes = [r"(?:[\w. ]+=)?" if name is None else re.escape(name) + "=" for name in names]
        pattern = re.compile(", ".join(f"{prefix}(.*?) *" for prefix in prefixes), re.DOTALL)
        return [found.groups() if (found := pattern.fullmatch(text)) else (text,) for text in self.labels]

    def named(self, name: Any) -> list[int]:
        """The groups that have this label, these levels, or among their levels this one."""
        wanted = tuple(map(label, name)) if isinstance(name, tuple | list) else (label(name),)
        text = ", ".join(wanted).rstrip()
        labelled = [g for g, own in enumerate(self.labels) if own.rstrip() == text]
        crossed = [g for g, own in enumerate(self.levels) if ", ".join(own) == text]
        return labelled or crossed or [g for g, own in enumerate(self.levels) if text in own]

    def _unknown(self, argument: str, name: Any) -> InputError:
        known = listing([text.rstrip() for text in self.labels], 8)
        return InputError(f"{argument} must name one of {known} by its level or its label, not {name!r}")

    def reference(self, name: Any) -> int:
        """The position of the group that others are compared with. By default it is the first."""
        if len(self) < 2:
            raise InputError("a difference needs two or more groups, but the formula makes one")
        if name is None:
            return 0
        named = self.named(name)
        if len(named) != 1:
            raise self._unknown("reference", name)
        return named[0]

    def reference_or_position(self, name: Any) -> int:
        """As `reference`, for the methods that also count groups from 0. A number that could be either is counted."""
        is_position = isinstance(name, Integral) and not isinstance(name, bool) and name in range(len(self))
        if not is_position or len(self) < 2:
            return self.reference(name)
        named = self.named(name)
        if len(named) == 1 and named[0] != name:
            counted, level = (self.labels[g].rstrip() for g in (name, named[0]))
            warn(
                f"reference={name} is a position, counted from 0, so the reference is {counted} and not {level}. "
                f"Say which you mean: reference={counted!r} or reference={level!r}"
            )
        return int(name)

    def matches(self, argument: str, given: Mapping[Any, Any]) -> list[tuple[int, Any]]:
        """Each group that a key names, with that key. Only a mapping that has every group may have keys to spare."""
        named = {key: self.named(key) for key in given}
        matches = [(g, key) for key, groups in named.items() for g in groups]
        spare = [key for key, groups in named.items() if not groups]
        if spare and len({g for g, _ in matches}) < len(self):
            raise self._unknown(f"each key of {argument}", spare[0])
        return matches

    def each(self, argument: str, given: Mapping[Any, Any], defaults: Sequence[Any]) -> list[Any]:
        """A value for each group: that which is `given` for its name, or else its default."""
        values = list(defaults)
        for g, key in self.matches(argument, given):
            values[g] = given[key]
        return values


def as_number(level: str) -> float | None:
    """The number that a level spells, if it does."""
    return float(level) if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?", level) else None
