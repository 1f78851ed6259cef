"""The errors and warnings that survstat raises."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Note = tuple[str, type[Warning]]  # the arguments of `warn`

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_HELD: ContextVar[list[Note] | None] = ContextVar("held", default=None)


class InputError(ValueError):
    """Data or an argument cannot be used. The message names the column, row or argument.

    See Also
    --------
    FormulaError, ModelFileError, UnsuitedError : Its subclasses.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> try:
    ...     ss.coxph("Surv(time, status) ~ age", lung, ties="none")
    ... except ss.InputError:
    ...     print("refused")
    refused
    """


class FormulaError(InputError):
    """A formula cannot be parsed, or asks for something that the data or the fitter lacks.

    See Also
    --------
    InputError : Its base class.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> try:
    ...     ss.coxph("Surv(time, status) ~ height", lung)
    ... except ss.FormulaError:
    ...     print("refused")
    refused
    """


class ModelFileError(InputError):
    """A file is not a saved model, is damaged, or comes from a newer release.

    See Also
    --------
    load : Raises it.

    Examples
    --------
    >>> import survstat as ss
    >>> try:
    ...     ss.load(ss.__file__)
    ... except ss.ModelFileError:
    ...     print("refused")
    refused
    """


class UnsuitedError(InputError):
    """A metric cannot be computed for this response or these predictions. The message says why.

    See Also
    --------
    evaluate : Leaves such metrics out.

    Examples
    --------
    >>> import survstat as ss
    >>> try:
    ...     ss.auc(ss.Surv([1, 2], [3, 4], type="interval2"), [0, 1], times=[2])
    ... except ss.UnsuitedError:
    ...     print("refused")
    refused
    """


class DataWarning(UserWarning):
    """The data were used, but perhaps not in the way that was meant.

    See Also
    --------
    ExtrapolationWarning : Its subclass.

    Examples
    --------
    >>> import survstat as ss
    >>> import warnings
    >>> lung = ss.datasets.load("lung")
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     result = ss.coxph("Surv(time, status) ~ age + cluster(sex)", lung)
    >>> caught[0].category.__name__
    'DataWarning'
    """


class ExtrapolationWarning(DataWarning):
    """A mean, a quantile or a restricted mean rests on the tail of a curve, past what the data show.

    See Also
    --------
    SurvivalCurves.rmst : Needs no tail up to the last time.

    Examples
    --------
    >>> import survstat as ss
    >>> import warnings
    >>> lung = ss.datasets.load("lung")
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     result = ss.coxph("Surv(time, status) ~ age", lung).curves().rmst(5000)
    >>> caught[0].category.__name__
    'ExtrapolationWarning'
    """


class UnseenValueWarning(DataWarning):
    """New data has a level, or lacks a value, as no row of the fit did, and a learner predicted for it all the same.

    See Also
    --------
    Fit.predict : Where a regression would refuse such a level, and give NaN for such a row.

    Examples
    --------
    >>> import survstat as ss
    >>> import warnings
    >>> fit = ss.survtree("Surv(time, status) ~ karno + celltype", ss.datasets.load("veteran"))
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     result = fit.predict({"karno": [60], "celltype": ["mixed"]}, "risk")
    >>> caught[0].category.__name__
    'UnseenValueWarning'
    """


class ConvergenceWarning(UserWarning):
    """An optimiser ended short of its optimum.

    See Also
    --------
    Fit : Its `converged` is then False.

    Examples
    --------
    >>> import survstat as ss
    >>> import warnings
    >>> lung = ss.datasets.load("lung")
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     result = ss.mtlr("Surv(time, status) ~ age", lung, maxit=1)
    >>> caught[0].category.__name__
    'ConvergenceWarning'
    """


class GridWarning(UserWarning):
    """The best value of a grid is at one of its ends, so a better one may lie beyond.

    See Also
    --------
    mtlr_cv, coxnet_cv : Search a grid.

    Examples
    --------
    >>> import survstat as ss
    >>> import warnings
    >>> lung = ss.datasets.load("lung")
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     result = ss.mtlr_cv("Surv(time, status) ~ sex", lung, C1_vec=[1, 10, 100])
    >>> caught[0].category.__name__
    'GridWarning'
    """


@contextmanager
def holding_warnings() -> Iterator[list[Note]]:
    """Collect this thread's calls of `warn`, for a worker to hand to the process that the user is watching."""
    notes: list[Note] = []
    token = _HELD.set(notes)
    try:
        yield notes
    finally:
        _HELD.reset(token)


@contextmanager
def ignoring(category: type[Warning]) -> Iterator[None]:
    """Drop this thread's calls of `warn` with this category. The filters of `warnings` would affect every thread."""
    with holding_warnings() as notes:
        yield
    for note in notes:
        if note[1] is not category:
            warn(*note)


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Issue a warning that points at the caller's line, however deep in the package it arose."""
    held = _HELD.get()
    if held is not None:
        held.append((message, category))
        return
    frame = sys._getframe()
    level = 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
