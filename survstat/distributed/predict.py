"""Lazy predictions."""

from __future__ import annotations

import uuid
from typing import Any

import pandas as pd

from survstat.distributed.source import empty_table
from survstat.formula.scope import check_env
from survstat.models.base import Fit

_ROW = pd.Index(["a row"], name="not a time")


class _Predictor:
    """A call of `predict` as a function of one partition. Its results have a row for each row."""

    def __init__(self, fit: Fit, arguments: Any, options: Any, empty: pd.DataFrame) -> None:
        self._call, self._token = (fit, arguments, options), uuid.uuid4().hex
        # A row of missing values checks the arguments at once, and shows the shape of the result.
        trial = self._predict(empty.reset_index(drop=True).reindex([0]).set_axis(_ROW))
        self._turned = not trial.index.equals(_ROW)
        self.empty = (trial.T if self._turned else trial).iloc[:0].set_axis(empty.index)

    def __dask_tokenize__(self) -> str:
        return self._token  # or else Dask would pickle and hash the fit

    def _predict(self, data: pd.DataFrame) -> Any:
        fit, arguments, options = self._call
        return fit.predict(data, *arguments, **options)

    def __call__(self, data: pd.DataFrame) -> Any:
        if not len(data):
            return self.empty
        return self._predict(data).T if self._turned else self._predict(data)


def predict_lazily(fit: Fit, newdata: Any, *arguments: Any, **options: Any) -> Any:
    """fit.predict(newdata, ...) as a Dask Series or DataFrame. A table of curves has a column for each time."""
    empty, designs = empty_table(newdata, "newdata"), (fit.design, *fit.design.extra.values())
    memories = [memory for design in designs for memory in (design.left, design.right)]
    # A pickled fit leaves out lambdas, but Dask can send them.
    if functions := {name: f for memory in memories for name, f in memory.functions.items() if f is not None}:
        options["env"] = {**functions, **check_env(options.get("env"))}
    needed = {name for memory in memories for name in memory.columns}
    keys = list(dict.fromkeys(key for key in empty.columns if str(key) in needed)) or list(empty.columns[:1])
    predictor = _Predictor(fit, arguments, options, empty)
    return newdata[keys].map_partitions(predictor, meta=predictor.empty)
