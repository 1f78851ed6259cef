"""The learners that a stack may hold."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

from survstat._util.arguments import as_list, choice
from survstat._util.errors import InputError
from survstat.fitting.declaration import Call
from survstat.formula import Design, ModelFrame
from survstat.formula.coding import SINGLE
from survstat.formula.syntax import Formula, Node, chain_node
from survstat.learners.boost.fit import BoostFit
from survstat.learners.boost.fitter import survboost
from survstat.learners.trees.forest import ForestFit
from survstat.learners.trees.survforest import survforest
from survstat.models.mtlr.fitter import mtlr
from survstat.nn.net.fitter import survnet
from survstat.selection.refitter import accepted_options

Options = dict[str, Any]
_SHARED = ("weights", "subset", "env", "n_jobs")  # the stack's arguments that must be the same in every member
_FOLD_TREES = 100  # in a forest that only earns its weight
_MOST_CELLS = 200_000_000  # rows x columns, with a column for every level: 1.6 GB


class Learner(NamedTuple):
    """One kind of member.

    Attributes
    ----------
    library : str or None
        The optional one that it needs.
    quicker : callable
        From its fit to all the rows, the options that spare a fold's fit the tuning and the ensembles.
    expands : bool
        Whether it makes a column for each level of a factor.
    """

    fitter: Callable[..., Any]
    library: str | None
    quicker: Callable[[Any], Options]
    expands: bool


def _quicker_forest(fit: ForestFit) -> Options:
    settings = fit.settings.nlargest(1, "trees")[["min_leaf", "mtry", "n_cuts", "oblique"]]
    return settings.to_dict("records")[0] | {"n_trees": min(fit.n_trees, _FOLD_TREES)}


def _quicker_boosting(fit: BoostFit) -> Options:
    return {
        "n_rounds": fit.n_rounds,
        "nfolds": None,
        "validation": None,
        "learning_rate": fit.learning_rate,
        "loss": fit.loss,
    }


LEARNERS = {
    "mtlr": Learner(mtlr, None, lambda fit: {}, expands=True),
    "survforest": Learner(survforest, None, _quicker_forest, expands=False),
    "survboost": Learner(survboost, "lightgbm", _quicker_boosting, expands=False),
    "survnet": Learner(survnet, "torch", lambda fit: {"ensemble": 1}, expands=True),
}


def read_members(members: Any) -> dict[str, Options]:
    """The argument `members`, as each one's options. They are in the order of `LEARNERS`."""
    if members is None:
        members = list(LEARNERS)
    if not isinstance(members, Mapping):
        members = {choice("members", name, list(LEARNERS)): {} for name in as_list(members)}
    if not members:
        raise InputError("members must name at least one learner")
    found = {}
    for given, options in members.items():
        name = choice("members", given, list(LEARNERS))
        if not isinstance(options, Mapping):
            raise InputError(f"members[{name!r}] must be a dict of its options, not {type(options).__name__}")
        accepted_options(LEARNERS[name].fitter, options)
        for shared in options.keys() & _SHARED:
            raise InputError(f"give {shared} to survstack itself, since it must be the same in every member")
        found[name] = dict(options)
    return {name: found[name] for name in LEARNERS if name in found}


def why_not(name: str, frame: ModelFrame) -> str | None:
    """The reason for which a default member is not even tried, if there is one."""
    learner = LEARNERS[name]
    if learner.library is not None and find_spec(learner.library) is None:
        return f"{learner.library} is not installed"
    columns = len(frame.design.names) + sum(len(levels) for levels in frame.design.categories.values())
    if learner.expands and frame.design.categories and len(frame) * columns > _MOST_CELLS:
        return f"the factors would make about {columns:,} columns"
    return None


def _constant_factors(design: Design) -> list[Node]:
    """The terms that are a factor with one level, which has no contrasts."""
    return [
        design.expanded.variables[label]
        for label, coding in design.codings.items()
        if coding.contrast in SINGLE and len(coding.levels) < 2
    ]


def fit_member(name: str, options: Options, call: Call, frame: ModelFrame) -> Any:
    """The member's own fit to the data of a stack's `call`, whose rows are `frame`."""
    fitter = LEARNERS[name].fitter
    own = call.passed_to(fitter, **options)
    passed = {name: call.arguments.get(name) for name in ("formula", "data", "seed", *_SHARED)}
    passed["keep_missing"] = bool(frame.design.may_lack)
    terms = frame.design.expanded
    refused = _constant_factors(frame.design) if LEARNERS[name].expands else []
    if "cluster" not in own.frame_options.specials:  # so it holds out no rows itself
        refused += terms.specials.get("cluster", ())
    if refused:
        passed["formula"] = Formula(terms.response, chain_node(terms.right, [("-", node) for node in refused])).text
    return fitter(**{key: value for key, value in passed.items() if key in own.defaults} | options)
