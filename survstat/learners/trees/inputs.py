"""What `survtree` and `survforest` do alike before they grow anything."""

from typing import Any

import numpy as np

from survstat._util.arguments import choice, flag, number, numbers, whole
from survstat._util.errors import InputError
from survstat.data.rows import codes_of
from survstat.fitting.checks import check_causes
from survstat.fitting.declaration import Call, Declaration
from survstat.formula import ModelFrame
from survstat.learners.trees.bins import MOST_LEVELS, Binning, level_counts
from survstat.learners.trees.sample import BinnedSample
from survstat.learners.trees.structure import NO_LIMIT, SPLITS, GrowthRule
from survstat.results.counts import Counts

TREES = Declaration(
    specials=("cluster",),
    responses=("entry", "causes", "censored at 0", "event at 0", "negative"),
    codes=True,
    keep_missing=lambda given: "any" if flag("keep_missing", given["keep_missing"]) else "none",
)
_ALL_COLUMNS = NO_LIMIT // 4  # as `mtry`, which the kernel may double


def read_rule(
    split: str, min_leaf: int | None, max_depth: int | None, crossing: float | None, usual: float
) -> GrowthRule:
    """The part of a rule that the user gave. `usual` is the default of `crossing`."""
    split = choice("split", split, list(SPLITS))
    if split == "kl" and crossing is not None:
        raise InputError("crossing is for split='logrank'; a KL split always sees curves that cross")
    return GrowthRule(
        split=split,
        min_leaf=1 if min_leaf is None else whole("min_leaf", min_leaf, least=1, most=10**9),
        mtry=_ALL_COLUMNS,
        max_depth=NO_LIMIT if max_depth is None else whole("max_depth", max_depth, least=0, most=NO_LIMIT),
        crossing=usual if crossing is None else number("crossing", crossing, least=0),
    )


def read_rows(call: Call, most_bins: int) -> tuple[ModelFrame, BinnedSample]:
    """The rows to fit, and the same as the kernels take them."""
    frame = call.read()
    fitter = call.name
    y = frame.y
    levels = level_counts(frame.design)
    check_causes(y, fitter)
    if max(levels, default=0) > MOST_LEVELS:
        name = frame.design.names[int(np.argmax(levels))]
        raise InputError(f"{name} has {max(levels):,} levels, above {fitter}'s limit of {MOST_LEVELS:,}")
    return frame, BinnedSample.of(
        frame.x, Binning.of(frame.x, levels, most_bins), y, frame.weights, codes_of(frame.cluster)
    )


def read_max_time(max_time: Any, smoothed: bool, sample: BinnedSample) -> float | None:
    """The largest possible time, if one was given."""
    if max_time is None:
        return None
    if not smoothed:
        raise InputError("max_time is for smoothed curves, which split='kl' gives")
    end = number("max_time", numbers("max_time", max_time, durations=True).tolist())
    if end < sample.time[-1] or (end == sample.time[-1] and not sample.cause[sample.time == end].all()):
        raise InputError(f"max_time is {end:g}, but some rows are known to last beyond that, up to {sample.time[-1]:g}")
    return end


def shared_fields(frame: ModelFrame, sample: BinnedSample, rule: GrowthRule, gains: np.ndarray) -> dict[str, Any]:
    """The fields of `TreesFit`. `gains` are by column."""
    design = frame.design
    return {
        "counts": Counts.of(frame),
        "converged": True,
        "design": design,
        "split": rule.split,
        "max_depth": None if rule.max_depth == NO_LIMIT else rule.max_depth,
        "_training": frame.detached(),
        "_gains": np.bincount(design.assign, gains, len(design.terms)).astype(float),
        "_binning": sample.binning,
    }
