"""survboost's arguments, and what it asks of the data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from survstat._util.arguments import as_list, choice, flag, number, whole
from survstat._util.errors import FormulaError, InputError
from survstat._util.report import listing
from survstat.fitting.checks import check_causes, check_response
from survstat.formula import ModelFrame, as_known
from survstat.learners.boost.growing import TreeOptions
from survstat.learners.heads import BoostingLossSpec, RankHead, Targets
from survstat.learners.heads.periods import Periods
from survstat.linear.standardise import check_magnitude, standardise
from survstat.models.survreg.settings import Breaks
from survstat.optimize.likelihood import aliased_columns

MOST_MANDATORY = 200
_OWNERS = dict.fromkeys(TreeOptions._fields, "tree") | {"df": "spline"}


class Options(NamedTuple):
    rounds: int | None
    rate: float
    nfolds: int | None
    trees: TreeOptions
    df: float
    of_loss: dict[str, Any]


def _share(name: str, value: Any) -> float:
    return number(name, value, least=1e-4, most=1)


def event_units(frame: ModelFrame) -> int:
    """The number of events, or of clusters that have one."""
    event = frame.y.event
    return int(np.count_nonzero(event if frame.cluster is None else np.bincount(frame.cluster.codes[event])))


def is_large(frame: ModelFrame) -> bool:
    """Whether a tenth of the rows is enough to validate on, and time matters more than noise does."""
    return len(frame.y) > 20_000 and event_units(frame) > 5000


def default_loss(targets: Targets, has_offset: bool, flexible: bool) -> str:
    """A loss that can honour the data. If `flexible`, it is one whose effects may change with time, where one can."""
    y = targets.y
    if y.cause is not None:
        return "mtlr"
    bounded = (y.event & (y.lower < y.upper)).any()
    if not bounded and (targets.strata is not None or not flexible or y.time.min() < 0):
        return "cox"
    if Periods(y, targets.weights).discrete:
        return "mtlr" if not has_offset else "piecewise" if bounded else "cox"
    return "piecewise"


def read_options(given: Mapping[str, Any], spec: BoostingLossSpec, learner: str, frame: ModelFrame) -> Options:
    for name, owner in _OWNERS.items():
        if given[name] is not None and learner != owner:
            raise InputError(f"{name} is for learner={owner!r}, not {learner!r}")
    own = spec.read(given)
    if "breaks" in own:
        own["breaks"] = np.array(Breaks().check(own)["breaks"])
    if "time_degree" in own:
        own["time_degree"] = whole("time_degree", own["time_degree"], least=0, most=10)
    if given["nfolds"] is not None and given["n_rounds"] is not None:
        raise InputError("nfolds is for choosing the number of rounds, but n_rounds is given")

    def value(name: str, default: Any) -> Any:
        return default if given[name] is None else given[name]

    n, p = frame.x.shape
    large = is_large(frame)
    if not 2 < (df := number("df", value("df", 4))) <= 12:
        raise InputError(f"df must be above 2 and at most 12, not {df:g}")
    return Options(
        rounds=None if given["n_rounds"] is None else whole("n_rounds", given["n_rounds"], least=0, most=1_000_000),
        rate=_share("learning_rate", given["learning_rate"]),
        nfolds=None if given["nfolds"] is None else whole("nfolds", given["nfolds"], least=2, most=100),
        trees=TreeOptions(
            max_depth=whole("max_depth", value("max_depth", 3), least=1, most=100),
            min_leaf=whole("min_leaf", value("min_leaf", min(20, max(n // 10, 2))), least=1, most=1e9),
            subsample=max(_share("subsample", value("subsample", 1)), min(4 / n, 1)),
            colsample=_share("colsample", value("colsample", max(8 / max(p, 8), 1 / 3) if large else 1)),
            ridge=number("ridge", value("ridge", 30), least=0),
            splits=choice("splits", value("splits", "best" if large else "random"), ("best", "random")),
            trend=flag("trend", value("trend", True)),
        ),
        df=df,
        of_loss=own,
    )


def check_frame(frame: ModelFrame, spec: BoostingLossSpec, trees: bool) -> None:
    model = f"survboost with loss={spec.name!r}"
    takes = spec.takes
    for special, nodes in frame.design.expanded.specials.items():
        if special != "cluster" and special not in takes:
            able = listing(BoostingLossSpec.names_that(lambda other: special in other.takes), 9)  # noqa: B023
            raise FormulaError(f"{model} does not support {special}(); remove {nodes[0].text}, or use {able}")
    check_response(frame.y, model, takes, frame.rows, cluster=frame.cluster)
    check_causes(frame.y, "survboost")
    if frame.offset is not None and np.abs(frame.offset).max() > 200:
        raise InputError("offset() is on the scale of log hazard or log time, but has values beyond 200")
    if not trees:
        check_magnitude(frame.x, frame.design.names)


def read_names(mandatory: Any) -> list[str]:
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
    if (gaps := np.isnan(x).any(axis=0)).any():
        raise InputError(f"mandatory names {labels[gaps][0]}, which has missing values: name its whole term")
    check_magnitude(x, list(labels))
    features = standardise(x, np.ones(len(x)), True)[0][1:]
    if frame.strata is not None:
        codes = frame.strata.codes
        features -= np.array([np.bincount(codes, column) / np.bincount(codes) for column in features])[:, codes]
    if (aliased := aliased_columns(features @ features.T, np.full(len(columns), len(x)))).any():
        raise InputError(f"mandatory has {listing(list(labels[aliased]))}, which is constant or repeats the others")
    return columns
