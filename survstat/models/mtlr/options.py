"""The arguments that `mtlr` and `mtlr_cv` share, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from survstat._util.arguments import flag, number, numbers, whole
from survstat._util.errors import InputError

MAX_TIME_POINTS = 5000
MAX_WEIGHTS = 20_000_000
THRESHOLD = 1e-9
R_BOUND = 15.0  # on the size of any weight or bias


@dataclass(frozen=True, eq=False)
class MTLROptions:
    time_points: np.ndarray | None
    nintervals: int | None
    normalize: bool
    train_biases: bool
    train_uncensored: bool
    seed_weights: np.ndarray | None
    threshold: float
    maxit: int
    lower: float
    upper: float
    r_compatible: bool
    self_tuned: bool  # whether the penalty is the smooth one that is chosen from the data, rather than C1


def check_options(given: Mapping[str, Any], self_tuned: bool = False) -> MTLROptions:
    """Options from a fitter's arguments, by name."""
    points = given["time_points"]
    nintervals = given["nintervals"]
    seed = given["seed_weights"]
    if points is not None:
        points = numbers("time_points", points, least=0, durations=True).ravel()
        if not points.any():
            raise InputError("time_points needs at least one time above 0")
        if len(points) > MAX_TIME_POINTS:
            raise InputError(f"time_points has {len(points):,} times; the limit is {MAX_TIME_POINTS:,}")
    if nintervals is not None:
        nintervals = whole("nintervals", nintervals, least=0, most=MAX_TIME_POINTS - 1)
    # Weights and biases in the features' own units can be of any size, so the self-tuned fit does not bound them.
    bound = np.inf if self_tuned and not flag("normalize", given["normalize"]) else R_BOUND
    lower = -bound if given["lower"] is None else number("lower", given["lower"], finite=False)
    upper = bound if given["upper"] is None else number("upper", given["upper"], finite=False)
    if not lower < upper:
        raise InputError(f"lower ({lower:g}) must be below upper ({upper:g})")
    threshold = number("threshold", given["threshold"])
    if threshold <= 0:
        raise InputError(f"threshold must be positive, not {threshold:g}")
    return MTLROptions(
        time_points=points,
        nintervals=nintervals,
        seed_weights=None if seed is None else numbers("seed_weights", seed),
        threshold=threshold,
        maxit=whole("maxit", given["maxit"], least=0),
        lower=lower,
        upper=upper,
        self_tuned=self_tuned,
        **{name: flag(name, given[name]) for name in ("normalize", "train_biases", "train_uncensored", "r_compatible")},
    )
