"""Which coefficients and which baseline hazards each transition has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from survstat._util.errors import InputError
from survstat.data.columns import list_some
from survstat.fitting.multistate import START
from survstat.formula import Design
from survstat.results.codecs import Array, ListOf, Text
from survstat.results.saving import Reader, require, saved

NONE = -1  # in place of a coefficient or a baseline


class Block(NamedTuple):
    """Transitions that share something, and so are fitted together; and all their coefficients and baselines."""

    transitions: list[int]
    coefficients: np.ndarray
    baselines: np.ndarray


class FittedTerm(NamedTuple):
    """A term as some transitions have it."""

    label: str  # such as "age_1:2"
    term: int | None  # its position in the design, or None for a constant
    coefficients: range


@dataclass(frozen=True, eq=False)
class Structure:
    """The transitions of a model, in R's order: by the state entered, and then by the state left.

    Attributes
    ----------
    states, names : tuple of str
        Those of the states, and of the coefficients.
    pairs : ndarray of int
        Transitions x 2: the state left, and the state entered.
    coefficients : ndarray of int
        Transitions x (columns + 1): each column's coefficient, or `NONE`. The last is that of a constant, which makes
        one baseline a multiple of another.
    baselines : ndarray of int
        Transitions x strata: the number of the baseline hazard, or `NONE` if it has no rows at risk.
    incomplete : ndarray of bool or None
        The strata, if there are any, whose rows lack a value that the strata of some transition need.
    """

    states: tuple[str, ...] = field(metadata=saved(ListOf(Text(), "states")))
    names: tuple[str, ...] = field(metadata=saved(ListOf(Text())))
    pairs: np.ndarray = field(metadata=saved(Array("transitions", 2, least=0, dtype=np.intp, empty=False)))
    coefficients: np.ndarray = field(metadata=saved(Array("transitions", "columns + 1", least=NONE, dtype=np.intp)))
    baselines: np.ndarray = field(metadata=saved(Array("transitions", "strata", least=NONE, dtype=np.intp)))
    incomplete: np.ndarray | None = field(default=None, metadata=saved(Array("strata", dtype=bool), absent=None))

    @classmethod
    def of_causes(cls, design: Design, causes: Sequence[int]) -> Self:
        """Competing risks, of which those with these numbers (from 1) occur, and have every column to themselves."""
        count = len(causes)
        p = len(design.names)
        own = np.arange(count * p).reshape(count, p)
        return cls(
            states=(START, *design.status_coding.levels[1:]),
            names=tuple(f"{name}_1:{k + 1}" for k in causes for name in design.names),
            pairs=np.array([(0, k) for k in causes], dtype=np.intp),
            coefficients=np.column_stack([own, np.full(count, NONE)]),
            baselines=np.arange(count * max(len(design.strata_levels), 1)).reshape(count, -1),
        )

    @cached_property
    def labels(self) -> list[str]:
        """R's names for the transitions, such as "1:2"."""
        return [f"{source + 1}:{target + 1}" for source, target in self.pairs.tolist()]

    def describe(self, transition: int) -> str:
        source, target = self.pairs[transition]
        return f"{self.states[source]} to {self.states[target]}"

    def position(self, transition: object) -> int:
        """That of a transition which a user gave as its label, or as a pair of states."""
        if isinstance(transition, str) and transition in self.labels:
            return self.labels.index(transition)
        named = [(self.states[source], self.states[target]) for source, target in self.pairs]
        if isinstance(transition, tuple | list) and tuple(map(str, transition)) in named:
            return named.index(tuple(map(str, transition)))  # type: ignore[arg-type]
        known = list_some(map(repr, self.labels), 12)
        raise InputError(f"transition must be one of {known}, or two states such as {named[0]}, not {transition!r}")

    def columns_of(self, transition: int) -> np.ndarray:
        """The design's columns that it uses."""
        return np.flatnonzero(self.coefficients[transition, :-1] != NONE)

    @cached_property
    def columns(self) -> np.ndarray:
        """The column of each coefficient, in which the constant is one past the last."""
        used = self.coefficients != NONE
        columns = np.empty(len(self.names), dtype=np.intp)
        columns[self.coefficients[used]] = used.nonzero()[1]
        return columns

    def sharing(self, coefficient: int) -> list[int]:
        """The transitions that have this coefficient."""
        return np.flatnonzero(self.coefficients[:, self.columns[coefficient]] == coefficient).tolist()

    def sharing_baseline(self, transition: int) -> list[str]:
        """The labels of the transitions that have the same baselines as this one."""
        same = (self.baselines == self.baselines[transition]).all(axis=1)
        return [label for label, is_same in zip(self.labels, same, strict=True) if is_same]

    def terms(self, design: Design) -> list[FittedTerm]:
        """Each set of coefficients that a term has, and each constant, in the order of the coefficients."""
        layout = design.layout
        labels = design.terms
        found = []
        for j, column in enumerate(self.columns.tolist()):
            if column == len(layout.names):
                found.append(FittedTerm(self.names[j], None, range(j, j + 1)))
                continue
            term = layout.assign[column]
            if column == layout.starts[term]:
                label = labels[term] + self.names[j].removeprefix(layout.names[column])
                found.append(FittedTerm(label, term, range(j, j + layout.starts[term + 1] - column)))
        return found

    def block_of(self, transitions: Sequence[int]) -> Block:
        """These transitions taken together."""
        chosen = list(transitions)
        return Block(chosen, _present(self.coefficients[chosen]), _present(self.baselines[chosen]))

    @cached_property
    def block_numbers(self) -> np.ndarray:
        """For each transition, the position of its block among `blocks`."""
        leader = np.arange(len(self.pairs))
        for table in (self.coefficients, self.baselines):
            owner = np.full(table.max() + 1, NONE)
            for transition, row in enumerate(table):
                own = row[row != NONE]
                linked = leader[np.append(_present(owner[own]), transition)]
                leader[np.isin(leader, linked)] = linked.min()
                owner[own] = transition
        return np.unique(leader, return_inverse=True)[1]

    @cached_property
    def blocks(self) -> list[Block]:
        """The smallest sets of transitions over which the likelihood is a product."""
        numbers = self.block_numbers
        return [self.block_of(np.flatnonzero(numbers == k).tolist()) for k in range(numbers.max() + 1)]

    def stands_alone(self, block: Block) -> bool:
        """Whether a block is an ordinary Cox model of the whole formula, for one transition."""
        first, *others = block.transitions
        row = self.coefficients[first]
        has_every_column = row[-1] == NONE and np.array_equal(row[:-1], block.coefficients)
        baselines = self.baselines[first]
        return not others and has_every_column and np.array_equal(baselines[baselines != NONE], block.baselines)

    def _check_saved(self, file: Reader) -> None:
        require(self.pairs.max() < len(self.states) == len(set(self.states)), "its transitions do not match its states")
        require(len(set(self.labels)) == len(self.pairs), "it repeats a transition")
        require((self.baselines != NONE).any(axis=1).all(), "a transition has no baseline hazard")
        require(self.baselines.max() < self.baselines.size, "its baseline hazards cannot be right")
        require(self.coefficients.max() < len(self.names), "its coefficients do not match their names")
        numbered = np.array_equal(_present(self.coefficients), np.arange(len(self.names)))
        require(numbered and len(set(self.names)) == len(self.names), "its coefficients are not each named once")
        used = self.coefficients != NONE
        require((self.columns[self.coefficients[used]] == used.nonzero()[1]).all(), "a coefficient has several columns")


def _present(table: np.ndarray) -> np.ndarray:
    """The distinct numbers in it, in order."""
    return np.flatnonzero(np.bincount(table[table != NONE]))
