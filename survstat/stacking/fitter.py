"""`survstack`: from a formula and a frame to a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from survstat._util.arguments import generator, whole
from survstat._util.errors import InputError, holding_warnings, warn
from survstat._util.progress import Progress, silence
from survstat._util.threads import thread_count
from survstat.data.holdout import validation_folds
from survstat.data.types import Data, PerRow
from survstat.fitting.checks import KINDS
from survstat.fitting.declaration import Call, Declaration
from survstat.formula import ModelFrame
from survstat.learners.chances import Chances, chances, mean_loss, period_ends
from survstat.learners.heads import case_weights, time_span
from survstat.results.counts import Counts
from survstat.results.fit import Env
from survstat.selection.refitter import Refitter
from survstat.stacking.columns import Member, MemberColumns
from survstat.stacking.curves import Grid
from survstat.stacking.fit import StackFit
from survstat.stacking.members import LEARNERS, Options, fit_member, read_members, why_not
from survstat.stacking.weights import best_weights

_STACK = Declaration(specials=("cluster",), responses=KINDS, codes=True, keep_missing="seen")
_FOLDS = 3
_ENOUGH_EVENTS = 2000  # held out, after which further folds would hardly move the weights


@_STACK
def survstack(
    call: Call,
    formula: str,
    data: Data,
    members: Sequence[str] | Mapping[str, Mapping[str, Any]] | None = None,
    *,
    nfolds: int | None = None,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    verbose: bool | None = False,
) -> StackFit:
    """Predict the best curves that the data allow, with nothing to decide: a weighted mean of several learners'.

    The members are `mtlr`, `survforest`, and `survboost` and `survnet` if their libraries are installed. Each tunes
    itself. Their weights come from their predictions for held-out rows, and are shrunk towards equal. A member that
    cannot take the data is left out, and the summary says why.

    Parameters
    ----------
    formula : str
        As in R: "Surv(time, status) ~ .", with any censoring, delayed entry or competing risks. `cluster()` keeps a
        subject's rows in one fold.
    data : DataFrame
        A frame, a dict of columns or a list of records. Rows that lack some covariates are kept.
    members : list of str or dict, optional
        Some of "mtlr", "survforest", "survboost" and "survnet"; or a dict from those names to dicts of their options.
        A member that is named must be able to take the data.
    nfolds : int, optional
        The folds that are held out in turn. By default there are 3, of which large data need only the first.
    weights : str or array-like, optional
        Case weights, as a column name or an array.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    seed : int or None
        For the folds and the members' draws.
    n_jobs : int, optional
        The most threads; by default one for each core. Results do not depend on it.
    verbose : bool or None
        True shows progress at once, False once the work has taken two seconds, and None never.

    Returns
    -------
    StackFit
        It has `summary`, `predict`, `curves`, `members`, `weights`, `importance`, `partial_dependence` and `save`.

    See Also
    --------
    mtlr, survforest, survboost, survnet : The members.
    cross_validate : How well the stack will do on new rows.

    References
    ----------
    Wolpert (1992). Stacked generalization. Neural Networks 5.

    Smyth and Wolpert (1999). Linearly combining density estimators via stacking. Machine Learning 36.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survstack("Surv(time, status) ~ karno + age", veteran, ["mtlr", "survforest"])
    >>> fit.curves({"karno": [30, 80], "age": [60, 60]}).survival([30]).round(1).tolist()
    [[0.3], [0.9]]
    """
    options = read_members(members)
    if nfolds is not None:
        nfolds = whole("nfolds", nfolds, least=2, most=100)
    random = generator(seed)
    thread_count(n_jobs)
    with holding_warnings() as notes, Progress(None, "survstack", verbose, " fits") as progress, silence(True):
        frame = call.read()
        fits, left_out = _fit_members(call, frame, options, members is not None, progress)
        fit = _equally_weighted(call, frame, fits, left_out)
        if len(fits) > 1:
            with holding_warnings():  # those of a fold would only repeat the whole's, or be about the fold
                fit = _weighted(fit, call, frame, options, nfolds, random, progress)
    for note in dict.fromkeys(notes):  # every member reads the same data
        warn(*note)
    return fit


def _fit_members(
    call: Call, frame: ModelFrame, options: dict[str, Options], named: bool, progress: Progress
) -> tuple[dict[str, Member], list[str]]:
    """The members' fits, and a sentence on each that was left out, which none that was `named` may be."""
    fits = dict[str, Member]()
    reasons = dict[str, str]()
    for name, own in options.items():
        reason = None if named else why_not(name, frame)
        if reason is None:
            try:
                fits[name] = _checked(fit_member(name, own, call, frame), frame)
            except InputError as error:
                if named:
                    raise
                reason = str(error)
        if reason is not None:
            reasons[name] = reason
        progress.advance()
    sentences = [f"{name} is left out: {reason}." for name, reason in reasons.items()]
    if not fits:
        raise InputError(" ".join(["survstack cannot be fitted.", *sentences]))
    return fits, sentences


def _checked(member: Member, frame: ModelFrame) -> Member:
    """The member, if it can predict from the stack's columns."""
    try:
        MemberColumns(frame.design, member)
    except ValueError as error:
        raise InputError(f"{member.kind} cannot be stacked, since {error}") from None
    return member


def _equally_weighted(call: Call, frame: ModelFrame, fits: dict[str, Member], left_out: list[str]) -> StackFit:
    horizon, last_time = time_span(frame)
    return StackFit(
        call=call.text,
        counts=Counts.of(frame),
        converged=all(fit.converged for fit in fits.values()),
        design=frame.design,
        members=fits,
        left_out=tuple(left_out),
        nfolds=0,
        held_out_loss=np.nan,
        _training=frame.detached(),
        _weights=np.full(len(fits), 1 / len(fits)),
        _losses=np.full(len(fits), np.nan),
        _grid=Grid.of(frame.y, last_time),
        _horizon=horizon,
    )


@_STACK
def _fold_stack(
    call: Call,
    formula: str,
    data: Data,
    members: dict[str, Options],
    weights: PerRow | None = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
) -> StackFit:
    """The `members`, fitted to the training rows of a fold."""
    frame = call.read()
    fits = {name: _checked(fit_member(name, own, call, frame), frame) for name, own in members.items()}
    return _equally_weighted(call, frame, fits, [])


def _weighted(
    fit: StackFit,
    call: Call,
    frame: ModelFrame,
    options: dict[str, Options],
    nfolds: int | None,
    random: np.random.Generator,
    progress: Progress,
) -> StackFit:
    """The stack with weights from held-out rows. A fold without which some member cannot be fitted is passed over."""
    given = call.arguments
    threads = thread_count(given["n_jobs"])
    quicker = {name: options[name] | LEARNERS[name].quicker(member) for name, member in fit.members.items()}
    refitter = Refitter(
        _fold_stack,
        given["formula"],
        given["data"],
        {"members": quicker, "seed": given["seed"]},
        groups=None,
        weights=given["weights"],
        subset=given["subset"],
        env=given["env"],
        n_jobs=threads,
        codes=True,
    )
    folds = validation_folds(frame, nfolds or _FOLDS, random)
    ends = period_ends(frame.y)
    parts = list[Chances]()
    scored = np.zeros(0, np.intp)
    for k in np.unique(folds):
        held = np.flatnonzero(folds == k)
        try:
            stack = refitter.fit(np.flatnonzero(folds != k), threads)
            rows = stack._rows_of(refitter.data(held), refitter.env(held))
        except InputError:
            continue
        assert isinstance(stack, StackFit)
        if stack.causes != fit.causes:
            continue
        known = np.flatnonzero(rows.complete)
        curves = stack._member_curves(rows.take(known))
        parts.append(chances(curves, frame.y[held[known]], ends))
        scored = np.append(scored, held[known])
        progress.advance(len(quicker))
        if nfolds is None and np.count_nonzero(frame.y.event[scored]) >= _ENOUGH_EVENTS:
            break
    if not len(scored):
        return fit
    pooled = Chances(*map(np.hstack, zip(*parts, strict=True)))
    counts = case_weights(frame)[scored]
    weights = best_weights(pooled, counts)
    return replace(
        fit,
        nfolds=len(parts),
        held_out_loss=mean_loss(pooled, weights, counts),
        _weights=weights,
        _losses=np.array([mean_loss(pooled, alone, counts) for alone in np.eye(len(weights))]),
    )
