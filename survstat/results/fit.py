"""What every fit has: curves, predictions and saving."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, is_dask
from survstat._util.errors import InputError
from survstat._util.report import Summary, shorten
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import Cause, cause_position
from survstat.curves.pieced import Pieces, pieced_curves
from survstat.data.row_arguments import read_weights
from survstat.data.rows import Rows, codes_of
from survstat.data.subject_rows import read_subjects
from survstat.data.surv import Surv
from survstat.data.table import Table, collected
from survstat.data.types import Data, PerRow
from survstat.formula import Design
from survstat.formula.storage import format_version
from survstat.losses.concordance import Concordance, count_pairs
from survstat.results import archive
from survstat.results.counts import Counts
from survstat.results.header import write_header
from survstat.results.lazy import Lazy, Transient
from survstat.results.predictions import TABLES, predict_at, predict_table, predict_time
from survstat.results.recipe import Recipe
from survstat.results.saving import Reader, Writer
from survstat.results.variable_effects import VariableEffects

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

Env = Mapping[str, Any] | None
Method = TypeVar("Method", bound=Callable[..., Any])
PREDICTIONS = ("survivalcurve", "prob_times", "prob_event", "mean_time", "median_time", "risk", "incidence")
_RISK_TIMES = 10  # over which an incidence is averaged to give a risk: enough to rank rows whose curves cross
_CALL_WIDTH = 300  # characters of the call in a summary: about three lines


def lazy_on_dask(predict: Method) -> Method:
    """Decorate a `predict` method, so that for a Dask DataFrame it is called lazily, on each partition."""

    @wraps(predict)
    def either(fit: Fit, newdata: Any = None, *arguments: Any, **options: Any) -> Any:
        newdata = collected(newdata)
        if not is_dask(newdata):
            return predict(fit, newdata, *arguments, **options)
        from survstat.distributed.predict import predict_lazily

        return predict_lazily(fit, newdata, *arguments, **options)

    return cast(Method, either)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(VariableEffects, ABC):
    """A fitted model: the base of what every fitter returns. It is read-only.

    Attributes
    ----------
    call : str
        The call that made it.
    counts : Counts
        The rows used, by kind of censoring, and those dropped.
    converged : bool
        Whether the optimiser reached the optimum.
    design : Design
        The formula, and what it learnt from the data, such as levels and knots.
    kind : str
        The model's name in saved files.

    See Also
    --------
    SurvivalCurves : What `curves` returns.
    evaluate : Score a fit's predictions.
    load : Read a saved fit.

    Notes
    -----
    A new model subclasses it as a frozen, keyword-only dataclass. `docs/writing-a-fit.md` lists what it must supply
    and what it may override.

    References
    ----------
    Therneau, T. M. and Grambsch, P. M. (2000). Modeling Survival Data: Extending the Cox Model. Springer.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(time, status) ~ age + factor(sex)", ss.datasets.load("lung"))
    >>> fit.n, fit.nevent, len(fit.response), fit.converged, fit.causes
    (228, 165, 228, True, ())
    >>> fit.formula
    'Surv(time, status) ~ age + factor(sex)'
    >>> fit.terms, fit.variables, fit.xlevels
    (['age', 'factor(sex)'], ['age', 'sex'], {'factor(sex)': ['1', '2']})
    >>> round(fit.concordance.c, 2)
    0.6
    """

    kind: ClassVar[str]  # `loading.KINDS` must list it
    _own_types: ClassVar[tuple[str, ...]] = ()  # its further types of prediction, which `_predict_own` makes

    call: str
    counts: Counts
    converged: bool
    design: Design
    _training: Rows | None  # None if the fit was loaded, or came from Dask

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        cls = type(self)
        return {name: value for name, value in vars(self).items() if not isinstance(getattr(cls, name, 0), Transient)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __repr__(self) -> str:
        return self.summary().as_text()

    # What users see.

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self.counts.used

    @property
    def nevent(self) -> int:
        """The number of rows whose event is known to have happened, exactly or within bounds."""
        return self.counts.used - self.counts.right

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self.design.formula

    @property
    def terms(self) -> list[str]:
        """The labels of the formula's terms, with `.` expanded."""
        return list(self.design.terms)

    @property
    def causes(self) -> tuple[str, ...]:
        """The competing risks, if the status is categorical."""
        return self.design.status_coding.levels[1:]

    @property
    def variables(self) -> list[str]:
        """The columns that new data must have."""
        return self.design.variables

    @property
    def xlevels(self) -> dict[str, list[str]]:
        """The levels of each factor."""
        return {name: list(levels) for name, levels in self.design.xlevels.items()}

    @property
    def response(self) -> Surv:
        """The response of the rows used."""
        return self._rows("response").y

    @Lazy
    def concordance(self) -> Concordance:
        """Harrell's concordance of the predicted risks on the rows used: `.c` and `.se`."""
        return self._concordance_of(self._rows("concordance"))

    @abstractmethod
    def summary(self) -> Summary:
        """Describe the fit.

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and has `as_latex()`.

        Examples
        --------
        >>> import survstat as ss
        >>> ss.coxph("Surv(time, status) ~ age", ss.datasets.load("lung")).summary().facts["Rows"]
        '228 used'
        """

    @abstractmethod
    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the fit.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> ax = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung")).plot()
        """

    def curves(self, newdata: Data | None = None, *, id: PerRow | None = None, env: Env = None) -> SurvivalCurves:
        """A survival curve for each row, or for each subject whose covariates change.

        Parameters
        ----------
        newdata : DataFrame or dict of columns, optional
            By default, the rows used in the fit. A row with a missing covariate gets a curve of NaN.
        id : str or array-like, optional
            The subject of each row, as a column's name or an array. Each subject then has one curve, with the hazard
            of each of its rows from that row's start to its stop. As in R, the time between two rows is left out.
            Past the last, a step curve is flat, and a smooth one keeps that row's covariates.
        env : mapping, optional
            Outside variables and functions that the formula names, if they differ from the fit's.

        Returns
        -------
        SurvivalCurves
            It computes only what is asked of it.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.curves({"sex": [1, 2]}).survival(365).round(2).tolist()
        [[0.34], [0.53]]
        >>> fit = ss.survreg("Surv(start, stop, event) ~ transplant", ss.datasets.load("heart"), "exponential")
        >>> path = {"start": [0, 50], "stop": [50, 400], "event": 0, "transplant": [0, 1]}
        >>> fit.curves(path, id=[1, 1]).survival([50, 365]).round(1).tolist()
        [[0.8, 0.5]]
        """
        if id is None:
            return self._curves(self._rows_of(newdata, env))
        if newdata is None:
            raise InputError("id needs newdata, with the rows of each subject")
        table = Table(newdata, "newdata")
        rows = self._rows_of(table.data, env)
        pieces = Pieces.of(self.design.response(table.data, env), rows.complete, *read_subjects(id, table))
        return self._pieced_curves(rows, pieces)

    @lazy_on_dask
    def predict(
        self,
        newdata: Data | None = None,
        type: str = "survivalcurve",
        times: ArrayLike | None = None,
        *,
        cause: Cause = None,
        se_fit: bool = False,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict for each row. Missing covariates give NaN.

        Parameters
        ----------
        newdata : DataFrame or dict of columns, optional
            By default, the rows used in the fit.
        type : str
            "survivalcurve" and "prob_times" give S(t), and "incidence" the chance of an event by t. "prob_event" is S
            at the row's own observed time. Then there are "mean_time", "median_time" and "risk", which is higher for
            an earlier event. A fit's class names any further types.
        times : array-like, optional
            Where to evaluate the curves. By default "prob_times" uses the distinct times of the training data, and
            the others the model's own times.
        cause : str or number, optional
            With competing risks, the one for "risk" or "incidence".
        se_fit : bool
            Whether to give standard errors too, for any type but "risk", if the model has a covariance.
        add_zero : bool, optional
            Whether the curves begin at time 0. By default they do, unless `times` is given.
        env : mapping, optional
            Outside variables and functions that the formula names, if they differ from the fit's.

        Returns
        -------
        DataFrame or Series
            Curves have a row for each time and a column for each row of the data. The other types give a Series on
            the data's index. A Dask DataFrame gives a lazy result, which always has a row for each of its own.
            With `se_fit`, the estimates are under `fit` and their errors under `se_fit`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.predict({"sex": [1, 2]}, "median_time").round().tolist()
        [272.0, 405.0]
        >>> fit.predict({"sex": [1, 2]}, "prob_times", times=[90, 180, 365]).shape
        (3, 2)
        """
        type = self._checked_type(type, times, cause)
        se_fit = flag("se_fit", se_fit)
        if se_fit and type in (*self._own_types, "risk"):
            raise InputError(f"se_fit is not available for type={type!r} of this model; it is for what curves give")
        rows = self._rows_of(newdata, env)
        if type in self._own_types:
            return self._predict_own(rows, type)
        if type in TABLES:
            return predict_table(self, rows, type, times, cause, add_zero, se_fit)
        if type == "prob_event":
            return predict_at(self._curves(rows), self._response_of(newdata, env).time, se_fit)
        if type != "risk":
            return predict_time(self._curves(rows), type, se_fit)
        values = self._risk(rows) if cause is None else self._cause_risk(rows, cause_position(cause, self.causes))
        return pd.Series(values, rows.index, name=type, copy=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without its training rows, to a file that `survstat.load` reads.

        Parameters
        ----------
        path : str or path-like
            The file. One that exists is replaced only when the new one is whole.

        Returns
        -------
        None

        Examples
        --------
        >>> import tempfile
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ age", ss.datasets.load("lung"))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.save(f"{folder}/lung.survstat")
        """
        file = Writer()
        file.write(self)
        version = max(self._format_version, format_version(self.design))
        archive.write(path, write_header(self) | {"fit": file.values}, file.arrays, version)

    # What a model must supply, beside `kind`, `summary`, `plot` and the declarations of its saved fields.

    @abstractmethod
    def _curves(self, rows: Rows) -> SurvivalCurves:
        """A curve for each row, which is NaN for an incomplete one."""

    @abstractmethod
    def _risk(self, rows: Rows) -> np.ndarray:
        """A number for each row that is higher for an earlier event, or NaN for an incomplete row."""

    # What a model may override.

    def _rows_of(self, newdata: Data | None, env: Env) -> Rows:
        """The rows to predict for."""
        return self._rows("predicting", ": give newdata") if newdata is None else self._apply(self.design, newdata, env)

    def _apply(self, design: Design, newdata: Data, env: Env) -> Rows:
        """New rows under the fit's `design`, or a part of it."""
        return design.apply(newdata, env)

    def _response_of(self, newdata: Data | None, env: Env) -> Surv:
        """The response of `_rows_of`."""
        return self.response if newdata is None else self.design.response(newdata, env)

    def _pieced_curves(self, rows: Rows, pieces: Pieces) -> SurvivalCurves:
        """A curve for each subject, along its `pieces` of the `rows`."""
        return pieced_curves(self._curves(rows)._take(pieces.row), pieces)

    def _tying_columns(self) -> list[str]:
        """The columns of new data whose equal values make rows bear on each other's predictions, as a subject's may.

        Such rows are kept together by whatever divides, resamples or shuffles new data.
        """
        return []

    def _ordering_columns(self) -> list[str]:
        """The columns that put such rows in order."""
        return []

    def _hazard_models(self) -> dict[str | None, Fit]:
        """The separate model of each cause's hazard, if the fit is made of such; or else itself, under None."""
        return {None: self}

    def _idle_variables(self) -> list[str]:
        """Those of `variables` that are known to bear on no prediction, so that `explain` need not try them."""
        return []

    def _predict_own(self, rows: Rows, type: str) -> pd.DataFrame | pd.Series:
        """A prediction of one of `_own_types`, on the index of `rows`."""
        raise NotImplementedError

    def _ranking(self, rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
        """Anything that rises with the risk, and the strata within which it may be compared."""
        return self._risk(rows), codes_of(rows.strata)

    def _ranked_curves(self, rows: Rows) -> tuple[SurvivalCurves, np.ndarray, np.ndarray | None]:
        """The curves and the `_ranking`, which may have work in common."""
        return self._curves(rows), *self._ranking(rows)

    def _cause_risk(self, rows: Rows, k: int) -> np.ndarray:
        """A risk for `causes[k]`: its mean incidence over the span of the model's times."""
        curves = self._curves(rows)
        if curves.subdistribution:
            cause_position(self.causes[k], curves.causes)  # refuses a cause other than the fit's own
            return self._risk(rows)
        times = np.linspace(curves.times[0], curves.times[-1], _RISK_TIMES + 1)[1:]
        return curves.incidence(times, self.causes[k]).mean(axis=1)

    def _own_cause(self, rows: Rows) -> str | None:
        """The cause that the fit is about, if it is about only one."""
        if not self.causes:
            return None
        curves = self._curves(rows)
        return curves.causes[0] if curves.subdistribution else None

    def _facts(self) -> dict[str, str]:
        """The labelled lines with which a summary begins."""
        outcomes = self.counts.facts(self.design.status_coding.censored_label)
        return {"Call": shorten(self.call, _CALL_WIDTH), **outcomes}

    def _check_saved(self, file: Reader) -> None:
        """Raise ValueError if the fields, as read from a file, do not agree. An override calls its base's."""

    @property
    def _format_version(self) -> int:
        """The first version of the saved format that has all of this fit's fields."""
        return 1

    # What a model may call, but does not override.

    def _rows(self, wanted: str, cure: str = "") -> Rows:
        """The training rows, or an error which says that `wanted` needs them."""
        if self._training is None:
            raise InputError(
                f"{wanted} needs the training rows, which a fit from Dask or a saved model does not keep{cure}"
            )
        return self._training

    @Lazy
    def _recipe(self) -> Recipe | None:
        """How to make this fit again. Its fitter's `Declaration` gives it one, which a saved model does not keep."""
        return None

    def _weights_in(self, table: Table, weights: PerRow | None) -> np.ndarray:
        """The user's `weights` for the rows of a population, or else the fit's own column if it is there, or else 1."""
        own = None if self._recipe is None else self._recipe.options.get("weights")
        if weights is None and isinstance(own, str) and own.strip("`") in table:
            weights = own
        return np.ones(table.n) if weights is None else read_weights(weights, table, None)

    def _concordance_of(self, rows: Rows) -> Concordance:
        """Harrell's concordance on rows that have a response."""
        cluster = codes_of(rows.cluster)
        own = self._own_cause(rows)
        cause = None if own is None else rows.y.causes.index(own) + 1
        return count_pairs(rows.y, *self._ranking(rows), rows.weights, cluster, rounded=True, cause=cause)

    def _checked_type(self, type: str, times: ArrayLike | None, cause: Cause) -> str:
        """The type of prediction in full, if it has a use for the `times` and the `cause` that were given."""
        type = choice("type", type, tuple(dict.fromkeys(self._own_types + PREDICTIONS)))
        if cause is not None:
            if type not in ("incidence", "risk"):
                raise InputError(f"cause has no meaning for type={type!r}; it is for 'incidence' and 'risk'")
            if type == "risk":
                cause_position(cause, self.causes)
        if times is not None and type not in TABLES:
            raise InputError(f"times has no meaning for type={type!r}; it is for 'prob_times'")
        return type
