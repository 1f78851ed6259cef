"""The errors and warnings that survstat raises."""

import os
import sys
import warnings

_PACKAGE = os.path.dirname(__file__) + os.sep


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


class ConvergenceWarning(UserWarning):
    """An optimiser ended short of its optimum."""


class GridWarning(UserWarning):
    """The best value of a grid is at one of its ends, so a better one may lie beyond."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Issue a warning that points at the caller's line, however deep in the package it arose."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
