"""Any survstat fitter as a scikit-learn estimator."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from survstat._util.arguments import require_in_memory
from survstat._util.errors import InputError
from survstat._util.extras import require
from survstat.curves import SurvivalCurves
from survstat.data.table import Table, collected
from survstat.formula.syntax import name_node, parse, walk
from survstat.metrics.discrimination import harrell_or_uno
from survstat.metrics.sample import Sample, as_response, predictions_of
from survstat.metrics.scorecard import METRICS, Plan, read_metrics, score_all
from survstat.selection.refitter import accepted_options, fit_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

BaseEstimator: Any = require("sklearn.base", "survstat.sklearn", "scikit-learn").BaseEstimator
check_is_fitted = require("sklearn.utils.validation", "survstat.sklearn", "scikit-learn").check_is_fitted
MetadataRequest = require("sklearn.utils.metadata_routing", "survstat.sklearn", "scikit-learn").MetadataRequest
_RESPONSE = "survstat.y"  # the name under which a separate y enters the formula


def _frame(X: Any) -> Any:
    """An array's columns are called x0, x1, ..., as scikit-learn calls them."""
    require_in_memory(X, "X")
    if hasattr(X, "toarray"):
        X = X.toarray()
    return pd.DataFrame(X).add_prefix("x") if isinstance(X, np.ndarray | list) else X


class SurvivalEstimator(BaseEstimator):
    """A fitter and a formula, for `Pipeline`, `GridSearchCV` and the like. `predict` gives risks.

    The response is either in `X`, where the formula's left side finds it, or in `y`: scikit-survival's structured
    array of (event, time), or a `Surv`. With `y`, the left side may be left out, as in "~ .".

    Args:
        fitter: Such as `survstat.coxph`.
        formula: As for the fitter.
        options: The fitter's other arguments. Any of them can be set by a search, or as an attribute, whether or
            not it is given here.

    Attributes:
        fit_: The survstat fit, with its summary and plots.
    """

    def __init__(self, fitter: Any, formula: str = "~ .", **options: Any) -> None:
        self.fitter = fitter
        self.formula = formula
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"fitter": self.fitter, "formula": self.formula, **self._options}

    def set_params(self, **params: Any) -> Self:
        self.fitter = params.pop("fitter", self.fitter)
        self.formula = params.pop("formula", self.formula)
        accepted_options(self.fitter, params)
        self._options = self._options | params
        return self

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_options"][name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        """As in scikit-learn, a name that neither begins nor ends with an underscore is a parameter."""
        if name in ("fitter", "formula") or name.startswith("_") or (name.endswith("_") and name not in self._options):
            super().__setattr__(name, value)
        else:
            self._options = self._options | {name: value}

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"{type(self).__name__}({getattr(self.fitter, '__name__', self.fitter)}, {self.formula!r}{options})"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        accepted_options(self.fitter, self._options)
        X = collected(X)
        data = _frame(X)
        formula = self.formula
        options = dict(self._options)
        table = Table(data, "X")
        left, right = parse(formula)
        if y is not None:
            # Columns that the left side names are outcomes, even if y is used instead, and `.` must not pick them up.
            outcomes = {node.value for node in walk(left) if node.kind == "name"} if left else set()
            if outcomes & set(table.positions):
                data = table.take(np.arange(table.n), set(table.positions) - outcomes)
            formula = f"{name_node(_RESPONSE).text} ~ {right.text}"
            options["env"] = {**(options.get("env") or {}), _RESPONSE: as_response(y)}
        elif left is None:
            raise InputError("the formula has no left side, so fit needs y")
        if sample_weight is not None:
            if options.get("weights") is not None:
                raise InputError("give sample_weight or the weights option, not both")
            options["weights"] = np.asarray(sample_weight)
        self.fit_ = fit_of(self.fitter(formula, data, **options))
        self.n_features_in_ = len(table.keys)
        self.__dict__.pop("feature_names_in_", None)
        if table.data is X:  # as in scikit-learn, only a frame has names
            self.feature_names_in_ = np.array([str(key) for key in table.keys], dtype=object)
        return self

    def _new(self, X: Any) -> Any:
        check_is_fitted(self, "fit_")
        X = collected(X)
        data = _frame(X)
        if data is not X and data.shape[1] != self.n_features_in_:  # an array's columns are known by position alone
            raise InputError(f"X has {data.shape[1]:,} columns, but had {self.n_features_in_:,} at the fit")
        return data

    def predict(self, X: Any) -> np.ndarray:
        """Each row's risk, which is higher for an earlier event."""
        data = self._new(X)
        return self.fit_.predict(data, type="risk").to_numpy(copy=True)

    def curves(self, X: Any) -> SurvivalCurves:
        data = self._new(X)
        return self.fit_.curves(data)

    def _sample(self, X: Any, y: Any, sample_weight: ArrayLike | None) -> Sample:
        data = self._new(X)
        weights = self._options.get("weights") if sample_weight is None else np.asarray(sample_weight)
        if sample_weight is None and not isinstance(weights, str):
            weights = None
        if y is None and self.fit_.formula.startswith(name_node(_RESPONSE).text):
            raise InputError("the estimator was fitted with y, so it is scored with y")
        sample = predictions_of(self.fit_, data, weights, y=None if y is None else as_response(y))
        return sample.only(sample.usable())

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Harrell's concordance."""
        return harrell_or_uno(self._sample(X, y, sample_weight), False, np.inf).c


class Scorer:
    """A metric of `survstat.evaluate` for `scoring=`. It is negated if lower is better, as scikit-learn expects.

    The test rows count by any `sample_weight` that the search is given.

    Args:
        metric: Such as "integrated_brier".
        times: As for `evaluate`; by default, each test fold has its own.
    """

    def __init__(self, metric: str, times: ArrayLike | None = None) -> None:
        self.metric = read_metrics(metric, "metric")[0]
        self.times = times

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        while hasattr(estimator, "steps") or hasattr(estimator, "best_estimator_"):
            if hasattr(estimator, "steps"):
                estimator, X = estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X
            else:
                estimator = estimator.best_estimator_
        sample = estimator._sample(X, y, sample_weight)
        found, unsuited = score_all(sample, Plan.of(sample.y, self.times), [self.metric])
        if unsuited:
            raise InputError(f"{self.metric}: {unsuited[self.metric]}")
        return METRICS[self.metric].sign * found[self.metric]

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks each of them this."""
        return True

    def get_metadata_routing(self) -> Any:
        """With scikit-learn's metadata routing, any `sample_weight` is wanted."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def __repr__(self) -> str:
        return f"Scorer({self.metric!r})"
