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
from survstat.formula.syntax import Formula, name_node, parse, walk
from survstat.metrics.discrimination import harrell_or_uno
from survstat.metrics.sample import Sample, as_response, predictions_of
from survstat.metrics.scorecard import METRICS, Plan, read_metrics, score_all
from survstat.selection.refitter import Fitter, accepted_options, fit_of, refuse_indivisible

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

    The response is either in `X`, where the formula's left side finds it, or in `y`. With `y`, the left side may be
    left out, as in "~ .".

    Parameters
    ----------
    fitter : callable
        Such as `survstat.coxph`.
    formula : str
        As for the fitter. The columns of an array are called x0, x1 and so on.
    **options
        The fitter's other arguments. Any of them can be set by a search, or as an attribute, whether or not it is
        given here. Give one that has a value for each row as a column's name, so that it follows the rows.

    Attributes
    ----------
    fit_ : Fit
        The survstat fit, with its summary and plots.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray
        Their names, if `X` was a frame.

    See Also
    --------
    Scorer : Other metrics for `scoring=`.
    survstat.cross_validate : A search that needs no scikit-learn.

    Examples
    --------
    >>> import survstat as ss
    >>> from survstat.sklearn import SurvivalEstimator
    >>> lung = ss.datasets.load("lung")
    >>> model = SurvivalEstimator(ss.coxph, "Surv(time, status) ~ age + sex")
    >>> model.fit(lung).fit_.coef.round(2).to_dict()
    {'age': 0.02, 'sex': -0.51}
    """

    def __init__(self, fitter: Fitter, formula: str = "~ .", **options: Any) -> None:
        self.fitter = fitter
        self.formula = formula
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The fitter, the formula, and the options that have been set.

        Parameters
        ----------
        deep : bool
            Unused, since there are no nested estimators.

        Returns
        -------
        dict

        Examples
        --------
        >>> import survstat as ss
        >>> from survstat.sklearn import SurvivalEstimator
        >>> lung = ss.datasets.load("lung")
        >>> model = SurvivalEstimator(ss.coxph, "Surv(time, status) ~ age + sex")
        >>> list(model.get_params())
        ['fitter', 'formula']
        """
        return {"fitter": self.fitter, "formula": self.formula, **self._options}

    def set_params(self, **params: Any) -> Self:
        """Set the fitter, the formula, or any of the fitter's options.

        Parameters
        ----------
        **params
            An option that the fitter does not take is an error.

        Returns
        -------
        SurvivalEstimator
            This estimator.

        Examples
        --------
        >>> import survstat as ss
        >>> from survstat.sklearn import SurvivalEstimator
        >>> lung = ss.datasets.load("lung")
        >>> model = SurvivalEstimator(ss.coxph, "Surv(time, status) ~ age + sex")
        >>> model.set_params(ties="breslow").ties
        'breslow'
        """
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
        is_fitted = name.endswith("_") and not name.startswith("_") and name not in self._options
        if name in ("fitter", "formula") or name.startswith("_") or is_fitted:
            super().__setattr__(name, value)
        else:
            self._options = self._options | {name: value}

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"{type(self).__name__}({getattr(self.fitter, '__name__', self.fitter)}, {self.formula!r}{options})"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Call the fitter, and keep its result as `fit_`.

        Parameters
        ----------
        X : DataFrame or array
            The rows.
        y : structured array or Surv, optional
            The response, as scikit-survival's (event, time) or a `Surv`, unless the formula finds it in `X`.
        sample_weight : array-like, optional
            Case weights.

        Returns
        -------
        SurvivalEstimator
            This estimator.

        Examples
        --------
        >>> import survstat as ss
        >>> from survstat.sklearn import SurvivalEstimator
        >>> lung = ss.datasets.load("lung")
        >>> model = SurvivalEstimator(ss.coxph, "Surv(time, status) ~ age + sex")
        >>> model.fit(lung).fit_.n
        228
        """
        accepted_options(self.fitter, self._options)
        refuse_indivisible(self.fitter)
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
            formula = Formula(name_node(_RESPONSE), right).text
            options["env"] = {**(options.get("env") or {}), _RESPONSE: as_response(y)}
        elif left is None:
            raise InputError("the formula has no left side, so fit needs y")
        if sample_weight is not None:
            if options.get("weights") is not None:
                raise InputError("give sample_weight or the weights option, not both")
            options["weights"] = np.asarray(sample_weight)
        self.fit_ = fit_of(self.fitter(formula, data, **options))
        self._needs_y = y is not None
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
        """Each row's risk, which is higher for an earlier event.

        Parameters
        ----------
        X : DataFrame or array
            The rows.

        Returns
        -------
        ndarray
            NaN where a covariate is missing.

        Examples
        --------
        >>> import survstat as ss
        >>> from survstat.sklearn import SurvivalEstimator
        >>> lung = ss.datasets.load("lung")
        >>> model = SurvivalEstimator(ss.coxph, "Surv(time, status) ~ age + sex")
        >>> model.fit(lung).predict(lung[:2]).round(2)
        array([1.49, 1.35])
        """
        data = self._new(X)
        return self.fit_.predict(data, type="risk").to_numpy(copy=True)

    def curves(self, X: Any) -> SurvivalCurves:
        """Each row's survival curve.

        Parameters
        ----------
        X : DataFrame or array
            The rows.

        Returns
        -------
        SurvivalCurves

        Examples
        --------
        >>> import survstat as ss
        >>> from survstat.sklearn import SurvivalEstimator
        >>> lung = ss.datasets.load("lung")
        >>> model = SurvivalEstimator(ss.coxph, "Surv(time, status) ~ age + sex")
        >>> model.fit(lung).curves(lung[:1]).survival([180, 365]).round(2)
        array([[0.62, 0.27]])
        """
        data = self._new(X)
        return self.fit_.curves(data)

    def _sample(self, X: Any, y: Any, sample_weight: ArrayLike | None) -> Sample:
        data = self._new(X)
        weights = self._options.get("weights")
        if sample_weight is not None:
            weights = np.asarray(sample_weight)
        elif not isinstance(weights, str):  # an array was for the training rows
            weights = None
        if y is None and self._needs_y:
            raise InputError("the estimator was fitted with y, so it is scored with y")
        sample = predictions_of(self.fit_, data, weights, y=None if y is None else as_response(y))
        return sample.only(sample.usable())

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Harrell's concordance.

        Parameters
        ----------
        X : DataFrame or array
            The rows.
        y : structured array or Surv, optional
            The response, as scikit-survival's (event, time) or a `Surv`, unless the formula finds it in `X`.
        sample_weight : array-like, optional
            Case weights.

        Returns
        -------
        float

        Examples
        --------
        >>> import survstat as ss
        >>> from survstat.sklearn import SurvivalEstimator
        >>> lung = ss.datasets.load("lung")
        >>> model = SurvivalEstimator(ss.coxph, "Surv(time, status) ~ age + sex")
        >>> round(model.fit(lung).score(lung), 2)
        0.6
        """
        return harrell_or_uno(self._sample(X, y, sample_weight), False, np.inf).c


def _innermost(estimator: Any, X: Any) -> tuple[SurvivalEstimator, Any]:
    """The estimator inside any pipelines and searches, and `X` as their steps hand it on."""
    if hasattr(estimator, "steps"):
        return _innermost(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X)
    if hasattr(estimator, "best_estimator_"):
        return _innermost(estimator.best_estimator_, X)
    return estimator, X


class Scorer:
    """A metric of `survstat.evaluate` for `scoring=`. It is negated if lower is better, as scikit-learn expects.

    The test rows count by any `sample_weight` that the search is given.

    Parameters
    ----------
    metric : str
        Such as "integrated_brier".
    times : array-like, optional
        As for `evaluate`; by default, each test fold has its own.

    See Also
    --------
    survstat.evaluate : The metrics.

    Examples
    --------
    >>> import survstat as ss
    >>> from survstat.sklearn import Scorer, SurvivalEstimator
    >>> lung = ss.datasets.load("lung")
    >>> model = SurvivalEstimator(ss.coxph, "Surv(time, status) ~ age + sex")
    >>> round(Scorer("integrated_brier")(model.fit(lung), lung), 2)
    -0.18
    """

    def __init__(self, metric: str, times: ArrayLike | None = None) -> None:
        self.metric = read_metrics(metric, "metric")[0]
        self.times = times

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The score of a `SurvivalEstimator`, or of a pipeline or search that ends in one."""
        estimator, X = _innermost(estimator, X)
        sample = estimator._sample(X, y, sample_weight)
        found, unsuited = score_all(sample, Plan.of(sample.y, self.times), [self.metric])
        if unsuited:
            raise InputError(f"{self.metric}: {unsuited[self.metric]}")
        return METRICS[self.metric].sign * found[self.metric]

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks each of them this."""
        return True

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn's metadata routing that any `sample_weight` is wanted.

        Returns
        -------
        MetadataRequest

        Examples
        --------
        >>> from survstat.sklearn import Scorer
        >>> Scorer("concordance").get_metadata_routing().score.requests
        {'sample_weight': True}
        """
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def __repr__(self) -> str:
        return f"Scorer({self.metric!r})"
