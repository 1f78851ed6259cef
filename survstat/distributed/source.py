"""A Dask DataFrame under a formula: one design for all its partitions, and a model frame for each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from survstat._util.arguments import is_dask, require_in_memory
from survstat._util.errors import InputError, holding_warnings, warn
from survstat.data.columns import CATEGORICAL, EXACT_INTEGERS, Vector, is_dictionary
from survstat.data.status import StatusCoding, check_blanks
from survstat.data.surv import Surv
from survstat.data.surv_reading import loses_the_censored
from survstat.data.surv_ties import NearTies
from survstat.data.table import Table
from survstat.distributed.categories import common_dtype, own_categories, with_categories
from survstat.distributed.formula_state import Answers, Expressions, Partition, PartitionScope, example_rows, learn
from survstat.distributed.graph import library, partitions_of
from survstat.distributed.scheduler import Scheduler
from survstat.distributed.shards import DaskShards
from survstat.formula import Design, Factor, ModelFrame
from survstat.formula.frame import frame_of
from survstat.formula.intent import LEAST_NUMBERED, remark_on_row_numbers, row_numbers
from survstat.formula.left_side import response_call, surv_options
from survstat.formula.options import FrameOptions
from survstat.formula.reading import Reading, Request
from survstat.formula.scope import check_env
from survstat.formula.syntax import Node, parse, walk

_NONE_MISSING = ""  # the key of the counts of a variable that no row lacks, which are just those of the outcomes


def empty_table(data: Any, argument: str = "data") -> pd.DataFrame:
    """A pandas frame with the columns of a Dask DataFrame, and no rows."""
    if not isinstance(data, library("dask.dataframe").DataFrame):
        raise InputError(f"{argument} must be a DataFrame, not a Dask {type(data).__name__}")
    return library("dask.dataframe.utils").make_meta(data)


def _names(nodes: Iterable[Node]) -> set[str]:
    return {part.value for node in nodes for part in walk(node) if part.kind in ("name", "call")}


def _unchanged(data: pd.DataFrame) -> pd.DataFrame:
    return data


class _PartitionSummary(NamedTuple):
    """What a partition holds."""

    sizes: tuple[int, int, int, int]  # its rows, and those that are used, missing and of zero weight
    status: StatusCoding
    examples: pd.DataFrame | None  # used rows, among which is every level
    why_empty: InputError | None
    missing_counts: dict[str, np.ndarray]  # as in `PartitionScope`, and under `_NONE_MISSING`
    status_name: str = ""
    blanks: int = 0  # as in `PartitionScope`
    row_numbers: set[str] | None = None  # None if it has too few rows to tell


class _PartitionReader(NamedTuple):
    """What a worker needs to read a partition."""

    request: Request
    expressions: Expressions

    def read(self, data: pd.DataFrame, answers: Answers, status: StatusCoding | None = None) -> Reading:
        table = Partition(data, self.expressions.whole)
        return Reading(self.request, lambda: self.expressions.scope(table, answers), status)


def _located(k: int, task: Any, *arguments: Any) -> Any:
    """task(*arguments), with partition `k` named in the messages that name a row."""
    try:
        with holding_warnings() as notes:
            result = task(*arguments)
    except InputError as error:
        raise (type(error)(f"in partition {k}, {error}") if " in row " in str(error) else error) from None
    for message, category in notes:
        warn(f"{message} (of partition {k}; others may have more)" if " in row " in message else message, category)
    return result


def _summarise(data: pd.DataFrame, k: int, reader: _PartitionReader, answers: Answers) -> _PartitionSummary:
    if not len(data):
        return _PartitionSummary((0, 0, 0, 0), StatusCoding(), None, None, {_NONE_MISSING: np.zeros(4, dtype=np.intp)})
    reading = _located(k, reader.read, data, answers)
    rows = reading.rows
    y = reading.y
    censored = np.count_nonzero(y.lower == -np.inf if y.type == "left" else y.upper == np.inf)
    events = np.count_nonzero(~y.isna()) - censored
    scope = cast(PartitionScope, reading.left)
    missing_counts = scope.missing_counts | {_NONE_MISSING: np.array([0, censored, 0, events])}
    sizes = len(data), len(rows), reading.n_missing, reading.n_zero_weight
    blanks = scope.blanks
    if not len(rows):
        return _PartitionSummary(
            sizes, reading.status, None, reading.why_empty(), missing_counts, y.status_name, blanks
        )
    vectors = [pair for each in (reading.covariates, *reading.others.values()) for pair in each.vectors.items()]
    found = [example_rows(x.values[rows], name) for name, x in vectors if x.kind in CATEGORICAL]
    if len(reader.request.terms.specials.get("strata", ())) > 1:
        found.append(example_rows(reading.strata.codes, "strata()"))
    examples = data.take(rows[np.unique(np.concatenate([[0], *found]))])
    numbered = row_numbers(reading.covariates) if len(data) >= LEAST_NUMBERED else None
    return _PartitionSummary(sizes, reading.status, examples, None, missing_counts, y.status_name, blanks, numbered)


def _missing_counts(summary: _PartitionSummary, status: StatusCoding) -> dict[str, np.ndarray]:
    """Its counts under the `status` of all the data. Where that is 1/2, a partition with no 2 took 1 for events."""
    if summary.status.censored == status.censored:
        return summary.missing_counts
    if any(counts[1] for counts in summary.missing_counts.values()):
        raise InputError(
            f"the status, {summary.status_name}, must be 0/1, 1/2 or TRUE/FALSE, but is 0 in some partitions and 2 in "
            f"others. Say which value is the event, or for competing risks use factor({summary.status_name})"
        )
    # Rolling by two swaps the counts of the censored rows with those of the events.
    return {complaint: np.roll(counts, 2) for complaint, counts in summary.missing_counts.items()}


def _require_the_censored(missing_counts: list[dict[str, np.ndarray]]) -> None:
    """A column may well be missing in all the censored rows of one partition, so only the totals count."""
    for complaint in filter(None, dict.fromkeys(chain(*missing_counts))):
        if loses_the_censored(np.sum([own.get(complaint, own[_NONE_MISSING]) for own in missing_counts], axis=0)):
            raise InputError(complaint)


def _design(summaries: list[_PartitionSummary], reader: _PartitionReader, answers: Answers) -> Design:
    status = max(summary.status for summary in summaries)
    missing_counts = [_missing_counts(summary, status) for summary in summaries]
    _require_the_censored(missing_counts)
    _, censored, _, events = np.sum([own[_NONE_MISSING] for own in missing_counts], axis=0).tolist()
    blanks = sum(summary.blanks for summary in summaries)
    check_blanks(max(summary.status_name for summary in summaries), blanks, censored, events)
    numbered = [summary.row_numbers for summary in summaries if summary.row_numbers is not None]
    if numbered:
        remark_on_row_numbers(reader.request.formula, set.intersection(*numbered))
    examples = [summary.examples for summary in summaries if summary.examples is not None]
    if not examples:
        raise next((summary.why_empty for summary in summaries if summary.why_empty), InputError("data has no rows"))
    # A column that is new in most rows is taken for an identifier, so examples are repeated as far as the data does.
    table = pd.concat(examples)
    used = sum(summary.sizes[1] for summary in summaries)
    table = table.take(np.resize(np.arange(len(table)), min(used, 2 * len(table) + 1)))
    reading = reader.read(table, answers, status)
    for name, x in reading.covariates.vectors.items():
        if x.kind in CATEGORICAL:
            example_rows(x.values, name)
    if reading.strata:
        example_rows(reading.strata.codes, "strata()")
    return reading.design()


def _hashes(x: Vector) -> np.ndarray:
    """A 64-bit key for each row's value, which is the same in every partition."""
    if x.kind in CATEGORICAL:
        return pd.util.hash_array(np.array([*x.levels, ""], dtype=object))[x.values]
    if x.kind == "matrix":
        raise InputError("a term of several columns cannot be used as categories")
    keys = pd.util.hash_array(x.values + 0.0)
    long = np.abs(x.values) >= EXACT_INTEGERS
    if x.exact is not None and long.any():
        keys[long] = pd.util.hash_array(x.exact[long])
    return keys


def _frame(data: pd.DataFrame, reader: _PartitionReader, answers: Answers, design: Design, first: int) -> ModelFrame:
    """A partition's frame. Its `rows` count through all the data, and its clusters and labels are hashed."""
    reading = reader.read(data, answers, design.status_coding)
    frame = frame_of(reading, design, lambda labels: Factor(_hashes(labels)[reading.rows], ()))
    return replace(frame, rows=frame.rows + first, index=pd.RangeIndex(len(frame.y)), scope=None)


def _relearnt(
    data: pd.DataFrame, frame: ModelFrame, first: int, train: np.ndarray, expressions: Expressions, answers: Answers
) -> ModelFrame:
    return frame.under(expressions.scope(Table(data), answers, train), frame.rows - first)


def _arguments_as_columns(data: Any, options: FrameOptions) -> tuple[Any, FrameOptions]:
    """The data with a column for each argument that is a Dask Series, and the options that name those columns."""
    added = {}

    def column_for(name: str, value: Any) -> str | None:
        if isinstance(value, str | None):
            return value
        if not (is_dask(value) and isinstance(value, library("dask.dataframe").Series)):
            raise InputError(f"with a Dask DataFrame, {name} must be a column's name or a Dask Series of its rows")
        added[f"({name})"] = value
        return f"({name})"

    options = replace(
        options,
        weights=column_for("weights", options.weights),
        subset=column_for("subset", options.subset),
        columns={name: each.given(column_for(name, each.value)) for name, each in options.columns.items()},
    )
    return data.assign(**added) if added else data, options


def _argument_columns(options: FrameOptions) -> set[str]:
    return {options.weights, options.subset, *(each.value for each in options.columns.values())} - {None}


class PartitionedData:
    """The partitions of a Dask DataFrame that have rows to use.

    They are computed once and kept. After a merge or a shuffle Dask may give the rows in another order each time, and
    it divides files into other partitions for another choice of columns.

    Attributes
    ----------
    design : Design
        Fixed over all partitions.
    used, n_missing, n_zero_weight : int
        The numbers of rows that are used, and that are dropped.
    ties : NearTies
        Those that a fold's frames are to have merged.
    """

    ties = NearTies(np.empty(0), np.empty(0))

    def __init__(self, scheduler: Scheduler, formula: str, data: Any, options: FrameOptions) -> None:
        parse(formula)
        self._scheduler = scheduler
        columns = Table(empty_table(data)).positions
        data, options = _arguments_as_columns(data, options)
        env = options.env
        request = Request.of(formula, columns, replace(options, env=None))  # the workers get only the part they need
        self._data = data
        self._table = Table(empty_table(data))
        nodes = _expressions(request)
        self._needed = _names(nodes) | _argument_columns(options)
        self._empty = self._table.take(np.arange(0), self._needed)
        dtypes = self._empty.dtypes.items()
        types = pd.api.types
        text = frozenset(
            str(k) for k, dtype in dtypes if types.is_string_dtype(dtype) and not types.is_object_dtype(dtype)
        )
        calls = tuple(node for node in nodes if node.kind != "name")
        expressions = Expressions(calls, _constants(env, nodes, request), text, self._table, subset=options.subset)
        self._reader = _PartitionReader(request, expressions)
        partitions = self._read()
        self._answers = learn(expressions, self._empty, lambda: partitions)

        numbers = partitions.each(range(partitions.count))
        summaries = partitions.map(_summarise, numbers, self._reader, self._answers).keep()
        lengths, used, missing, zero_weight = np.transpose(summaries.gather(lambda summary: summary.sizes))
        self.design = summaries.join(_design, self._reader, self._answers).sum(lambda design: design)
        for design in (self.design, *self.design.extra.values()):  # lambdas are left out of a pickled design
            for memory in (design.left, design.right):
                memory.functions.update({name: expressions.env[name] for name in memory.functions})
        self.used = int(used.sum())
        self.n_missing = int(missing.sum())
        self.n_zero_weight = int(zero_weight.sum())
        self._used = (used > 0).tolist()
        self._partitions = partitions.choose(self._used)
        self._first = partitions.each((lengths.cumsum() - lengths).tolist()).choose(self._used)

    def _read(self) -> DaskShards[pd.DataFrame]:
        """With the needed columns alone, so that no others are read from a file."""
        keys = list(dict.fromkeys(key for key in self._table.keys if str(key) in self._needed))
        chosen = self._data[keys or self._table.keys[:1]]
        partitions = DaskShards[pd.DataFrame](self._scheduler, partitions_of(chosen)).map(_unchanged).keep()
        categories = self._categories(partitions)
        return partitions.map(with_categories, categories) if categories else partitions

    def _categories(self, partitions: DaskShards[pd.DataFrame]) -> dict[Any, pd.CategoricalDtype]:
        """The categories of each column for which Dask does not know them. An identifier's are left on the workers."""
        coded = _names(_expressions(self._reader.request, identifiers=False))
        dtypes = {k: dtype for k, dtype in self._empty.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)}
        ordered = {k: dtype.ordered for k, dtype in dtypes.items() if not self._data[k].cat.known}
        ordered |= {k: dtype.pyarrow_dtype.ordered for k, dtype in self._empty.dtypes.items() if is_dictionary(dtype)}
        keys = [key for key in ordered if str(key) in coded]
        if not keys:
            return {}
        response = _names(filter(None, [self._reader.request.terms.response]))
        found = partitions.gather(lambda data: [own_categories(data[key]) for key in keys])
        return {
            key: common_dtype(own, key, ordered[key], str(key) in response)
            for key, own in zip(keys, zip(*found, strict=True), strict=True)
        }

    def _frames(self) -> DaskShards[ModelFrame]:
        numbers = self._partitions.each(np.flatnonzero(self._used).tolist())
        return numbers.map(_located, _frame, self._partitions, self._reader, self._answers, self.design, self._first)

    def frames(self) -> DaskShards[ModelFrame]:
        """To be called once. The partitions are then let go, unless a fold may have to learn from them again."""
        frames = self._frames().keep()
        if not self.design.right.numbers:
            del self._partitions
        return frames

    def relearn(self, frames: DaskShards[ModelFrame], train: DaskShards[np.ndarray]) -> DaskShards[ModelFrame]:
        """As `ModelFrame.relearnt`, for all the `frames` and a mask of each."""
        if not self.design.right.numbers:
            return frames
        nodes = tuple(node for node in self.design.expanded.variables.values() if node.kind != "name")
        expressions = replace(self._reader.expressions, nodes=nodes, memory=self.design.right)
        folds = frames.map(lambda frame, mask, first: frame.rows[mask] - first, train, self._first).keep()
        answers = learn(expressions, self._empty, lambda: self._partitions, folds)
        # Outcomes come from the same task as covariates, since a lost worker's partition may return in another order.
        frames = self._frames().map(ModelFrame.tied, self.ties)
        return self._partitions.map(_relearnt, frames, self._first, folds, expressions, answers).keep()


def _expressions(request: Request, identifiers: bool = True) -> list[Node]:
    """All that a request evaluates. The arguments of Surv are taken one by one.

    The `identifiers` are columns that are only given to cluster() or removed, so that their levels do not matter.
    """
    response = response_call(request.terms.response)
    nodes = list(response.args if response else ())
    options = surv_options(response) if response else {}
    if response and "censored" in options:  # then Surv itself learns the values of the status
        nodes.append(response)
    if "type" in options and options["type"].kind == "string" and options["type"].value.startswith("m"):
        raise InputError("type='mstate' is not supported with a Dask DataFrame: wrap the status in factor() instead")
    for terms in (request.terms, *request.extra.values()):
        nodes += terms.variables.values()
        nodes += [node for node in terms.removed if identifiers or node.kind != "name"]
        clusters = terms.specials.get("cluster", ())
        nodes += [node for node in clusters if identifiers or any(arg.kind != "name" for arg in node.args)]
    return nodes


def _constants(env: Any, nodes: list[Node], request: Request) -> Mapping[str, Any]:
    """The entries of `env` that the formula names, which are all that go to the workers."""
    env = check_env(env)
    names = _names([*nodes, *filter(None, [request.terms.response])])
    whole = {node.value for node in nodes if node.kind == "name"}
    for name in names & env.keys():
        require_in_memory(env[name], f"{name} in env")
        if isinstance(env[name], Surv) or (name in whole and np.size(env[name]) > 1):
            raise InputError(f"{name} in env has a value for each row, which with a Dask DataFrame must be a column")
    return {name: env[name] for name in names & env.keys()}
