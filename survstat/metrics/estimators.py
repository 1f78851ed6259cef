"""Scoring a scikit-learn estimator of ours, which may be inside pipelines and searches. It needs no scikit-learn."""

from __future__ import annotations

from typing import Any

from survstat._util.errors import InputError
from survstat.data.row_arguments import read_weights
from survstat.data.table import Table, collected
from survstat.metrics.sample import Sample


def is_estimator(model: object) -> bool:
    return hasattr(model, "get_params")


def from_estimator(model: Any, X: Any, y: Any = None, weights: Any = None, **options: Any) -> Sample:
    """The predictions of the last step for `X`, as the earlier steps hand it on. `options` are `predictions_of`'s."""
    if X is None:
        raise InputError("an estimator is scored on data: give X, and y= if it was fitted with one")
    X = collected(X)
    if isinstance(weights, str):  # before a step drops or scales the column
        weights = read_weights(weights, Table(X, "X"), None)
    if hasattr(model, "steps"):
        return from_estimator(model[-1], model[:-1].transform(X) if len(model) > 1 else X, y, weights, **options)
    if hasattr(model, "best_estimator_"):
        return from_estimator(model.best_estimator_, X, y, weights, **options)
    if not hasattr(model, "_sample"):
        raise InputError(
            f"only a SurvivalEstimator, or a fitted pipeline or search that ends in one, can be scored, not "
            f"{type(model).__name__}. For another library's model, give the outcomes and its predictions"
        )
    return model._sample(X, y, weights, **options)
