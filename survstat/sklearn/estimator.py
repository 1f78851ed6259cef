"""A fitter and a formula as a scikit-learn estimator."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import RegressorTags
from sklearn.utils.validation import check_is_fitted

from survstat._util.arguments import flag
from survstat._util.errors import InputError
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import Cause
from survstat.data.table import Table
from survstat.formula.syntax import Formula, Node, name_node, parse, walk
from survstat.metrics.discrimination import harrell_or_uno
from survstat.metrics.sample import Sample, as_response, predictions_of
from survstat.results.predictions import TABLES
from survstat.selection.refitter import Fitter, accepted_options, fit_of, refuse_indivisible
from survstat.sklearn.functions import row_functions
from survstat.sklearn.inputs import Columns, copies_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_RESPONSE = "survstat.y"  # the name under which a separate y enters the formula


def _names_in(side: Node | None) -> set[str]:
    return {node.value for node in walk(side) if node.kind == "name"} if side else set()


class SurvivalEstimator(BaseEstimator):
    """A fitter and a formula, for `Pipeline`, `GridSearchCV` and the like. `predict` gives risks.

    The response is either in `X`, where the formula's left side finds it, or in `y`. With `y`, the left side may be
    left out, as in "~ .", whose dot skips any column of a frame that holds the times or the status of `y`.

    Parameters
    ----------
    fitter : callable
        Such as `survstat.coxph`.
    formula : str
        As for the fitter. The columns of an array are called x0, x1 and so on, and `X` is all of them as one
        term, which is quicker for thousands. A sparse matrix stays sparse.
    **options
        The fitter's other arguments. Any of them can be set by a search, or as an attribute, whether or not it is
        given here. Give one that has a value for each row as a column's name, so that it follows the rows.

    Attributes
    ----------
    fit_ : Fit
        The survstat fit, with its summary and plots.
    coef_ : ndarray
        For each column of `X`, if the fit has one coefficient for each column that it uses.
    feature_importances_ : ndarray
        For each column of `X`, if the fit has an `importance`, as boosted models, trees and forests do.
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

    # With scikit-learn's metadata routing, a pipeline hands on only the keywords that are asked for.
    __metadata_request__predict: ClassVar = {"type": True, "times": True, "cause": True}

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
        if callable(self.fitter):  # as in scikit-learn, a wrong value is an error only in `fit`
            accepted_options(self.fitter, params)
        self._options = self._options | params
        return self

    def __getattr__(self, name: str) -> Any:
        options = vars(self).get("_options", {})
        return options[name] if name in options else object.__getattribute__(self, name)  # which says what is wrong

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
        tags.estimator_type = "regressor"  # of a risk. `partial_dependence` takes only regressors and classifiers
        tags.regressor_tags = RegressorTags()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Call the fitter, and keep its result as `fit_`.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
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
        formula = self.formula
        options = dict(self._options)
        left, right = parse(formula)
        columns, data = Columns.read(X, right)
        table = Table(data, "X")
        if y is not None:
            y = as_response(y)
            outcomes = _names_in(left) | (copies_of(y, table) - _names_in(right) if columns.were_named else set())
            if outcomes & set(table.positions):  # which `.` must not pick up
                data = table.take(np.arange(table.n), set(table.positions) - outcomes)
            formula = Formula(name_node(_RESPONSE), right).text
            options["env"] = {**(options.get("env") or {}), _RESPONSE: y}
        elif left is None:
            raise InputError("the formula has no left side, so fit needs y")
        if sample_weight is not None:
            if options.get("weights") is not None:
                raise InputError("give sample_weight or the weights option, not both")
            options["weights"] = np.asarray(sample_weight)
        self.fit_ = fit_of(self.fitter(formula, data, **options))
        self._needs_y = y is not None
        self._columns = columns
        self.n_features_in_ = len(columns.names)
        self.__dict__.pop("feature_names_in_", None)
        if columns.were_named:
            self.feature_names_in_ = np.array(columns.names, dtype=object)
        return self

    @property
    def coef_(self) -> np.ndarray:
        """The coefficient of each column of `X`, or 0 for one that is in no term."""
        check_is_fitted(self, "fit_")
        return self._columns.coefficients(self.fit_)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of a learner's `importance`. A term's is divided evenly among its columns."""
        check_is_fitted(self, "fit_")
        return self._columns.importances(self.fit_)

    @property
    def unique_times_(self) -> np.ndarray:
        """The model's own times, at which `return_array=True` evaluates the curves."""
        check_is_fitted(self, "fit_")
        return self.fit_.curves().times

    def _new(self, X: Any) -> Any:
        check_is_fitted(self, "fit_")
        return self._columns.conform(X, type(self).__name__)

    def predict(
        self, X: Any, type: str = "risk", times: ArrayLike | None = None, cause: Cause = None, **options: Any
    ) -> np.ndarray | pd.DataFrame | SurvivalCurves:
        """Each row's risk, which is higher for an earlier event, or another prediction.

        A `Pipeline` hands the keywords of its own `predict` on to this.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
            The rows.
        type : str
            Any type of the fit's `predict`, such as "median_time" or "prob_times"; or "curves", for `curves`.
        times, cause, **options
            As for the fit's `predict`, or its `curves`.

        Returns
        -------
        ndarray, DataFrame or SurvivalCurves
            An array of one number for each row, or else a frame with a row for each row of `X`, and a column for each
            time or the like. It is NaN where a covariate is missing.

        Examples
        --------
        >>> import survstat as ss
        >>> from survstat.sklearn import SurvivalEstimator
        >>> lung = ss.datasets.load("lung")
        >>> model = SurvivalEstimator(ss.coxph, "Surv(time, status) ~ age + sex").fit(lung)
        >>> model.predict(lung[:2]).round(2)
        array([1.49, 1.35])
        >>> model.predict(lung[:2], type="prob_times", times=[90, 180, 365]).shape
        (2, 3)
        """
        data = self._new(X)
        if type == "curves":
            if times is not None or cause is not None:
                raise InputError("type='curves' takes no times or cause: give those to the methods of the curves")
            return self.fit_.curves(data, **options)
        predicted = self.fit_.predict(data, type=type, times=times, cause=cause, **options)
        if predicted.ndim == 1:
            return predicted.to_numpy(copy=True)
        return predicted.T if self.fit_._checked_type(type, times, cause) in TABLES else predicted

    def predict_survival_function(self, X: Any, return_array: bool = False) -> np.ndarray:
        """Each row's survival, in scikit-survival's form.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
            The rows.
        return_array : bool
            Whether to give the values at `unique_times_` in place of functions.

        Returns
        -------
        ndarray
            Rows x times, or else a function of time for each row, which also has those times as `x` and values as `y`.

        Examples
        --------
        >>> import survstat as ss
        >>> from survstat.sklearn import SurvivalEstimator
        >>> lung = ss.datasets.load("lung")
        >>> model = SurvivalEstimator(ss.coxph, "Surv(time, status) ~ age + sex").fit(lung)
        >>> [round(survival(365), 2) for survival in model.predict_survival_function(lung[:2])]
        [0.27, 0.31]
        """
        return row_functions(self.curves(X), "survival", flag("return_array", return_array))

    def predict_cumulative_hazard_function(self, X: Any, return_array: bool = False) -> np.ndarray:
        """Each row's cumulative hazard, in scikit-survival's form.

        Parameters
        ----------
        X, return_array
            As for `predict_survival_function`.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> import survstat as ss
        >>> from survstat.sklearn import SurvivalEstimator
        >>> lung = ss.datasets.load("lung")
        >>> model = SurvivalEstimator(ss.coxph, "Surv(time, status) ~ age + sex").fit(lung)
        >>> round(model.predict_cumulative_hazard_function(lung[:1])[0](365), 1)
        1.3
        """
        return row_functions(self.curves(X), "cumhaz", flag("return_array", return_array))

    def curves(self, X: Any) -> SurvivalCurves:
        """Each row's survival curve.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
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

    def _sample(self, X: Any, y: Any, sample_weight: ArrayLike | None, **options: Any) -> Sample:
        data = self._new(X)
        weights = self._options.get("weights")
        if sample_weight is not None:
            weights = np.asarray(sample_weight)
        elif not isinstance(weights, str):  # an array was for the training rows
            weights = None
        if y is None and self._needs_y:
            raise InputError("the estimator was fitted with y, so it is scored with y")
        sample = predictions_of(self.fit_, data, weights, y=None if y is None else as_response(y), **options)
        return sample.only(sample.usable())

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Harrell's concordance.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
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
