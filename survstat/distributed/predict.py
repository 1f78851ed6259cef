"""Any fit's predictions for a Dask DataFrame, made lazily for each partition."""

from __future__ import annotations

import inspect
import uuid
from typing import Any

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.distributed.source import empty_table
from survstat.formula.scope import check_env
from survstat.results.fit import Fit


def _is_by_time(prediction: pd.DataFrame | pd.Series) -> bool:
    """Whether a prediction is a table of curves, with a row for each time. Those say how their points are joined."""
    return "steps" in prediction.attrs


def _by_row(prediction: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
    return prediction.T if _is_by_time(prediction) else prediction


class _Predictor:
    """A call of `predict` as a function of one partition. Its results have a row for each row."""

    def __init__(self, fit: Fit, options: dict[str, Any], empty: pd.DataFrame) -> None:
        self._fit = fit
        self._options = options
        self._token = uuid.uuid4().hex
        # Dask needs the result's columns beforehand. A row of missing values suits any formula, and checks the options.
        row = empty.reset_index(drop=True).reindex([0])
        trial = fit.predict(row, **options)
        if _is_by_time(trial) and trial.shape[1] > 1:
            raise InputError("with a Dask DataFrame, ask for one table by time: give transition=, and no se_fit")
        has_fixed_times = options.get("times") is not None or trial.attrs.get("same_times")
        if _is_by_time(trial) and not has_fixed_times and not _asks_for_training_times(options):
            # Step curves are by default at the times of their rows' groups, but all partitions need the same columns.
            times = fit.curves(row, env=options.get("env"))[:0].times
            self._options = options | {"times": np.union1d(trial.index, times[times != 0]), "add_zero": False}
            trial = fit.predict(row, **self._options)
        self.empty = _by_row(trial).iloc[:0].set_axis(empty.index)

    def __dask_tokenize__(self) -> str:
        return self._token  # or else Dask would pickle and hash the fit

    def __call__(self, data: pd.DataFrame) -> Any:
        if not len(data):
            return self.empty
        return _by_row(self._fit.predict(data, **self._options))


def _asks_for_training_times(options: dict[str, Any]) -> bool:
    """Whether the type is "prob_times", which may be abbreviated."""
    return "type" in options and "prob_times".startswith(options["type"])


def predict_lazily(fit: Fit, newdata: Any, *arguments: Any, **options: Any) -> Any:
    """fit.predict(newdata, ...) as a Dask Series or DataFrame. A table of curves has a column for each time."""
    empty = empty_table(newdata, "newdata")
    designs = (fit.design, *fit.design.extra.values())
    memories = [memory for design in designs for memory in (design.left, design.right)]
    # A pickled fit leaves out lambdas, but Dask can send them.
    functions = {name: f for memory in memories for name, f in memory.functions.items() if f is not None}
    if functions:
        options["env"] = {**functions, **check_env(options.get("env"))}
    needed = {name for memory in memories for name in memory.columns} | set(fit.variables)
    keys = list(dict.fromkeys(key for key in empty.columns if str(key) in needed)) or list(empty.columns[:1])
    named = inspect.signature(fit.predict).bind_partial(None, *arguments).arguments
    predictor = _Predictor(fit, dict(list(named.items())[1:], **options), empty)
    newdata = newdata[keys]
    together = [key for key in keys if str(key) in fit._tying_columns()]
    if together and newdata.npartitions > 1:
        newdata = newdata.shuffle(together)
    return newdata.map_partitions(predictor, meta=predictor.empty)
