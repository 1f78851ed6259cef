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
    """Data or an argument cannot be used. The message names the column, row or argument."""


class FormulaError(InputError):
    """A formula cannot be parsed, or asks for something that the data or the fitter lacks."""


class ModelFileError(InputError):
    """A file is not a saved model, is damaged, or comes from a newer release."""


class UnsuitedError(InputError):
    """A metric cannot be computed for this response or these predictions. The message says why."""


class DataWarning(UserWarning):
    """The data were used, but perhaps not in the way that was meant."""


class ExtrapolationWarning(DataWarning):
    """A mean, a quantile or a restricted mean rests on the tail of a curve, past what the data show."""


class ConvergenceWarning(UserWarning):
    """An optimiser ended short of its optimum."""


class GridWarning(UserWarning):
    """The best value of a grid is at one of its ends, so a better one may lie beyond."""


@contextmanager
def holding_warnings() -> Iterator[list[Note]]:
    """Collect this thread's calls of `warn`, for a worker to hand to the process that the user is watching."""
    notes: list[Note] = []
    token = _HELD.set(notes)
    try:
        yield notes
    finally:
        _HELD.reset(token)


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Issue a warning that points at the caller's line, however deep in the package it arose."""
    if (held := _HELD.get()) is not None:
        return held.append((message, category))
    frame = sys._getframe()
    level = 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, category, stacklevel=level)
