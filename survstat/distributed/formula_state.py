"""What a formula learns from all the data, such as levels, knots and centres, when no task sees all of it.

Each partition evaluates the formula's variables until one needs something that is not yet known, and hands in its
share of that. One task merges the shares into an answer. The next round gets a step further.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from survstat._util.errors import FormulaError, InputError
from survstat.data.columns import Vector, categorize
from survstat.data.row_arguments import left_out, read_subset
from survstat.data.surv_reading import count_missing
from survstat.data.table import Table
from survstat.distributed.shards import DaskShards
from survstat.formula.evaluate import evaluate, evaluate_variable
from survstat.formula.left_side import read_arguments, response_call
from survstat.formula.scope import Memory, Scope
from survstat.formula.syntax import Node
from survstat.formula.terms import special_of

MOST_LEVELS = 10_000  # a row for each goes to one worker
_QUANTILES = 100_000  # that stand for a column; one with no more values is kept whole
_ALL_QUANTILES = 10_000_000  # of all partitions together
_LEAST_QUANTILES = 2000  # of one partition, however many there are

Key = tuple[str, str, int]  # the kind of question, the expression that asks, and which of its sums is meant
Answers = dict[Key, Any]


class _Question(Exception):
    """Stops an evaluation that needs something of all the data. `share` is the partition's part of that."""

    def __init__(self, key: Key, share: Any) -> None:
        self.key = key
        self.share = share


def example_rows(codes: np.ndarray, name: str) -> np.ndarray:
    """A position at which each code other than -1 occurs."""
    found = np.full(codes.max(initial=-1) + 2, -1)
    found[codes] = np.arange(len(codes))
    found = found[:-1][found[:-1] >= 0]
    if len(found) > MOST_LEVELS:
        raise InputError(
            f"{name} has over {MOST_LEVELS:,} levels, which is the limit with a Dask DataFrame. "
            "If it is an identifier, leave it out of the formula or give it as cluster(), without factor()"
        )
    return found


@dataclass
class PartitionScope(Scope):
    """The scope of a partition. It takes what belongs to all the data from `answers`, or else asks for it."""

    answers: Answers = field(default_factory=dict)
    text: frozenset[str] = frozenset()  # the columns of text, which a partition with no value would take as logical
    settles: Key | None = None  # the levels of which this table has every one
    missing_counts: dict[str, np.ndarray] = field(
        default_factory=dict
    )  # `count_missing`, by the complaint that it may bring
    blanks: int = 0  # the rows that have a time but no status
    _sums: dict[str, int] = field(default_factory=dict)

    def _discover(self, name: str, as_constant: bool) -> Vector:
        x = super()._discover(name, as_constant=True)  # nothing in env can match a partition's rows
        if name in self.text and x.kind == "logical":
            x = Vector("text", np.full(self.table.n, -1))
            self.memory.columns[name] = "text"
        return x

    def _answer(self, key: Key, share: Any) -> Any:
        if key not in self.answers:
            raise _Question(key, share)
        return self.answers[key]

    def require_the_censored(self, missing: np.ndarray, event: np.ndarray, complaint: str) -> None:
        self.missing_counts[complaint] = count_missing(missing, event)

    def check_blanks(self, name: str, blank: int, censored: int, events: int) -> None:
        self.blanks = blank

    def pooled(self, key: str, values: np.ndarray) -> np.ndarray:
        return self._answer(("quantiles", key, 0), values)

    def total(self, key: str, value: Any) -> Any:
        self._sums[key] = self._sums.get(key, 0) + 1
        return self._answer(("sum", key, self._sums[key]), value)

    def learn_levels(
        self, key: str, compute: Callable[[], tuple[str, ...]], source: Vector | None = None
    ) -> tuple[str, ...]:
        if source is None or self.settles == ("levels", key, 0):
            return super().learn_levels(key, compute)
        return super().learn_levels(key, lambda: self._answer(("levels", key, 0), source))


class Partition(Table):
    """Some columns of some rows. A name that it lacks is reported against the `whole` table's columns."""

    def __init__(self, data: pd.DataFrame, whole: Table) -> None:
        super().__init__(data)
        self._whole = whole

    def not_found(self, name: str, role: str = "the formula names") -> FormulaError:
        return self._whole.not_found(name, role)


@dataclass(frozen=True)
class Expressions:
    """Some expressions, and what they need beside a table. `memory` is what is known from the start."""

    nodes: tuple[Node, ...]
    env: Mapping[str, Any]
    text: frozenset[str]
    whole: Table  # with no rows
    memory: Memory | None = None
    subset: str | None = None

    def scope(
        self, table: Table, answers: Answers, fold: np.ndarray | None = None, settles: Key | None = None
    ) -> PartitionScope:
        memory = Memory() if self.memory is None else replace(self.memory, numbers={})
        chosen = read_subset(self.subset, table) if self.subset is not None and fold is None else None
        unused = left_out(chosen, table)
        return PartitionScope(
            table, self.env, memory, fold is None, fold, unused=unused, answers=answers, text=self.text, settles=settles
        )


def _ask(node: Node, scope: PartitionScope) -> _Question | None:
    try:
        if response_call(node):
            read_arguments(node, scope)
        else:
            (evaluate_variable if special_of(node) else evaluate)(node, scope)
    except _Question as question:
        return question
    return None


def _shares(
    data: pd.DataFrame, expressions: Expressions, answers: Answers, fold: np.ndarray | None, size: int
) -> dict[Key, tuple[int, Any]]:
    """For each open question, the variable that asks it and this partition's share of the answer."""
    shares: dict[Key, tuple[int, Any]] = {}
    for i, node in enumerate(expressions.nodes if len(data) else ()):
        question = _ask(node, expressions.scope(Partition(data, expressions.whole), answers, fold))
        if question is not None and question.key not in shares:
            kind, name, _ = question.key
            share = question.share
            if kind == "levels":
                share = data.take(example_rows(categorize(share).values, name))
            elif kind == "quantiles":
                picks = np.linspace(0, len(share) - 1, min(len(share), size)).round().astype(np.intp)
                share = np.sort(share)[picks], len(share)
            shares[question.key] = i, share
    return shares


def _quantiles(shares: list[tuple[np.ndarray, int]]) -> np.ndarray:
    values = np.concatenate([own for own, _ in shares])
    weights = np.concatenate([np.full(len(own), count / max(len(own), 1)) for own, count in shares])
    order = np.lexsort((weights, values))
    values = values[order]
    reach = weights[order].cumsum()
    if len(values) <= _QUANTILES and (weights == 1).all():
        return values
    picks = reach.searchsorted(np.linspace(0, reach[-1], _QUANTILES))
    return values[np.minimum(picks, len(values) - 1)]


def _merge(partitions: list[dict[Key, tuple[int, Any]]], expressions: Expressions, known: Answers) -> Answers:
    answers = dict(known)
    for key, (i, _) in {key: found for shares in partitions for key, found in shares.items()}.items():
        shares = [shares[key][1] for shares in partitions if key in shares]
        if key[0] == "levels":  # a row for each level puts them in the order that all the rows would
            scope = expressions.scope(Table(pd.concat(shares)), known, settles=key)
            _ask(expressions.nodes[i], scope)
            answers[key] = scope.memory.levels[key[1]]
            example_rows(np.arange(len(answers[key])), key[1])
        else:
            answers[key] = sum(shares) if key[0] == "sum" else _quantiles(shares)
    return answers


def _progress(answers: Answers, expressions: Expressions, empty: pd.DataFrame) -> tuple[int, bool]:
    """The number of answers, and whether a table with no rows shows that they are all that is needed."""
    fold = None if expressions.memory is None else np.zeros(0, dtype=np.intp)
    with suppress(InputError):
        return len(answers), not any(
            _ask(node, expressions.scope(Table(empty), answers, fold)) for node in expressions.nodes
        )
    return len(answers), False


def learn(
    expressions: Expressions, empty: pd.DataFrame, partitions: Callable[[], DaskShards], folds: DaskShards | None = None
) -> DaskShards[Answers] | Answers:
    """All that the expressions ask, kept on a worker. `folds` has the positions of the rows that count."""
    answers: DaskShards[Answers] | Answers = {}
    count, done = _progress({}, expressions, empty)
    while not done:
        data = partitions()
        size = int(np.clip(_ALL_QUANTILES // data.count, _LEAST_QUANTILES, _QUANTILES))
        answers = data.map(_shares, expressions, answers, folds, size).join(_merge, expressions, answers)
        before = count
        count, done = answers.sum(_progress, expressions, empty)
        done = done or count == before
    return answers
