"""survboost's arguments, and what it asks of the data."""

from typing import Any, NamedTuple

import numpy as np

from survstat._util.arguments import as_list, choice, flag, number, whole
from survstat._util.errors import FormulaError, InputError
from survstat._util.report import listing
from survstat.data.rows import Rows
from survstat.fitting.checks import check_causes, check_response
from survstat.fitting.declaration import Call
from survstat.formula import ModelFrame, as_known
from survstat.learners.boost.growing import TreeOptions
from survstat.learners.heads import BoostingLossSpec, RankHead
from survstat.learners.heads.periods import Periods
from survstat.linear.standardise import check_magnitude, standardise
from survstat.models.survreg.settings import Breaks
from survstat.optimize.cholesky import aliased_columns

MOST_MANDATORY = 200  # columns, each of which costs an evaluation of the loss in a Hessian
# Data are large above both of these
_LARGE_ROWS = 15_000
_LARGE_EVENTS = 5000
_FEW_EVENTS = 500  # up to which a second default loss is worth its time
_LARGEST_OFFSET = 200  # on a log scale: a larger one is surely on another
_LEAF = 20
_DF = 4
_ALL_COLUMNS = 32  # on large data a tree sees this many by default, or a third if that is more
_LEAST_COLSAMPLE = 1 / 3
_LEAST_SUBSAMPLE = 4  # rows, so that a tree has something to split


class _Defaults(NamedTuple):
    learning_rate: float
    max_depth: int
    ridge: float
    splits: str


_USUAL = _Defaults(learning_rate=0.1, max_depth=3, ridge=10, splits="random")
# Large data need few long steps. The ridge shortens those of small leaves, which would be noisy.
_LARGE = _Defaults(learning_rate=0.35, max_depth=4, ridge=150, splits="best")


class BoostOptions(NamedTuple):
    """`survboost`'s options. `read_options` checks them and fills in the defaults."""

    learner: str
    n_rounds: int | None
    learning_rate: float
    nfolds: int | None
    df: float
    trees: TreeOptions
    of_loss: dict[str, Any]


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value


def _share(name: str, value: Any) -> float:
    return number(name, value, least=1e-4, most=1)


def event_units(rows: Rows) -> int:
    """The number of events, or of clusters that have one."""
    event = rows.y.event
    return int(np.count_nonzero(event if rows.cluster is None else np.bincount(rows.cluster.codes[event])))


def is_large(rows: Rows) -> bool:
    """Whether a tenth of the rows is enough to validate on, and time matters more than noise does."""
    return len(rows) > _LARGE_ROWS and event_units(rows) > _LARGE_EVENTS


def default_losses(rows: Rows, flexible: bool, may_compare: bool) -> list[str]:
    """A loss that can honour the data. If `flexible`, it is one whose effects may change with time, where one can.

    With few events there may be two, for validation to compare. MTLR's grows only linearly as a row is mispredicted,
    and its effects fade with time, which suits many real data; the piecewise one suits proportional hazards.
    """
    y = rows.y
    if y.cause is not None:
        return ["mtlr"]
    bounded = (y.event & (y.lower < y.upper)).any()
    if not bounded and (rows.strata is not None or not flexible or y.time.min() < 0):
        return ["cox"]
    if not Periods(y, rows.weights).discrete:
        is_plain = y.entry is None and rows.offset is None
        is_small = np.count_nonzero(y.event) <= _FEW_EVENTS
        return ["piecewise", "mtlr"] if may_compare and is_plain and is_small else ["piecewise"]
    if rows.offset is None:
        return ["mtlr"]
    return ["piecewise" if bounded else "cox"]


def read_options(call: Call, learner: str, spec: BoostingLossSpec, rows: Rows) -> BoostOptions:
    """The call's options, checked and with the defaults that suit the rows."""
    given = call.fill(BoostOptions, trees=call.fill(TreeOptions), of_loss={})
    of_trees = given.trees._asdict() | {"monotone": call.arguments["monotone"]}
    for owner, own in (("tree", of_trees), ("spline", {"df": given.df})):
        for name, value in own.items():
            if value is not None and learner != owner:
                raise InputError(f"{name} is for learner={owner!r}, not {learner!r}")
    of_loss = spec.read(call.arguments)
    if "breaks" in of_loss:
        of_loss["breaks"] = np.array(Breaks().check(of_loss)["breaks"])
    if "time_degree" in of_loss:
        of_loss["time_degree"] = whole("time_degree", of_loss["time_degree"], least=0, most=10)
    if given.nfolds is not None and given.n_rounds is not None:
        raise InputError("nfolds is for choosing the number of rounds, but n_rounds is given")
    if call.arguments["validation"] is not None and (given.nfolds is not None or given.n_rounds is not None):
        raise InputError("validation is for choosing the number of rounds, so give neither n_rounds nor nfolds with it")
    defaults = _LARGE if learner == "tree" and is_large(rows) else _USUAL
    df = number("df", _or(given.df, _DF))
    if not 2 < df <= 12:
        raise InputError(f"df must be above 2 and at most 12, not {df:g}")
    return BoostOptions(
        learner=learner,
        n_rounds=None if given.n_rounds is None else whole("n_rounds", given.n_rounds, least=0, most=1_000_000),
        learning_rate=_share("learning_rate", _or(given.learning_rate, defaults.learning_rate)),
        nfolds=None if given.nfolds is None else whole("nfolds", given.nfolds, least=2, most=100),
        df=df,
        trees=_tree_options(given.trees, rows, defaults),
        of_loss=of_loss,
    )


def _tree_options(given: TreeOptions, rows: Rows, defaults: _Defaults) -> TreeOptions:
    n, p = rows.matrix.shape
    min_leaf = min(_LEAF, max(n // 10, 2))
    colsample = max(_ALL_COLUMNS / max(p, _ALL_COLUMNS), _LEAST_COLSAMPLE) if is_large(rows) else 1
    return TreeOptions(
        max_depth=whole("max_depth", _or(given.max_depth, defaults.max_depth), least=1, most=100),
        min_leaf=whole("min_leaf", _or(given.min_leaf, min_leaf), least=1, most=1e9),
        subsample=max(_share("subsample", _or(given.subsample, 1)), min(_LEAST_SUBSAMPLE / n, 1)),
        colsample=_share("colsample", _or(given.colsample, colsample)),
        ridge=number("ridge", _or(given.ridge, defaults.ridge), least=0),
        splits=choice("splits", _or(given.splits, defaults.splits), ("best", "random")),
        trend=flag("trend", _or(given.trend, True)),
    )


def check_frame(frame: ModelFrame, spec: BoostingLossSpec, trees: bool) -> None:
    """Refuse what the loss cannot honour."""
    model = f"survboost with loss={spec.name!r}"
    takes = spec.takes
    for special, nodes in frame.design.expanded.specials.items():
        if special != "cluster" and special not in takes:
            able = listing(BoostingLossSpec.names_that(lambda other: special in other.takes), 9)  # noqa: B023
            raise FormulaError(f"{model} does not support {special}(); remove {nodes[0].text}, or use {able}")
    check_response(frame.y, model, takes, frame.rows, cluster=frame.cluster)
    check_causes(frame.y, "survboost")
    if frame.offset is not None and np.abs(frame.offset).max() > _LARGEST_OFFSET:
        raise InputError(f"offset() is on the scale of log hazard or log time, but has values beyond {_LARGEST_OFFSET}")
    if not trees:
        check_magnitude(frame.x, frame.design.names)


def read_names(mandatory: Any) -> list[str]:
    """The names in `mandatory`, and then each in backticks, as a formula may spell it."""
    if mandatory is None:
        return []
    names = as_list(mandatory)
    if not all(isinstance(name, str) for name in names):
        raise InputError("mandatory must be the names of terms, such as ['age', 'sex']")
    return names + [f"`{name}`" for name in names]


def mandatory_columns(frame: ModelFrame, names: list[str], spec: BoostingLossSpec) -> np.ndarray:
    """The positions of the columns that `read_names` names, by their terms or else one by one."""
    if not names:
        return np.zeros(0, dtype=np.intp)
    if issubclass(spec.head, RankHead):
        raise InputError(f"mandatory needs a loss that has a best scale for its scores, which {spec.name!r} has not")
    design = frame.design
    chosen = np.zeros(frame.x.shape[1], dtype=bool)
    terms = np.array(design.terms, object)[design.assign]
    labels = np.array(design.names, object)
    for given in names[: len(names) // 2]:
        name = as_known(given, {*terms, *labels})
        found = terms == name
        found = found if found.any() else labels == name
        if not found.any():
            raise InputError(f"mandatory names {name!r}, but the terms are {listing(design.terms, 12) or 'none'}")
        chosen |= found
    columns = np.flatnonzero(chosen)
    if len(columns) > MOST_MANDATORY:
        raise InputError(f"mandatory makes {len(columns):,} columns, above the limit of {MOST_MANDATORY}")
    x = frame.x[:, columns]
    labels = labels[columns]
    missing = np.isnan(x).any(axis=0)
    if missing.any():
        raise InputError(f"mandatory names {labels[missing][0]}, which has missing values: name its whole term")
    check_magnitude(x, list(labels))
    features = standardise(x, np.ones(len(x)), True)[0][1:]
    if frame.strata is not None:
        codes = frame.strata.codes
        features -= np.array([np.bincount(codes, column) / np.bincount(codes) for column in features])[:, codes]
    aliased = aliased_columns(features @ features.T, np.full(len(columns), len(x)))
    if aliased.any():
        raise InputError(f"mandatory has {listing(list(labels[aliased]))}, which is constant or repeats the others")
    return columns
