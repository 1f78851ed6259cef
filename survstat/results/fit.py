"""What every fit has: curves, predictions and saving."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, is_dask, numbers
from survstat._util.errors import InputError
from survstat._util.report import Summary, shorten
from survstat.curves import SurvivalCurves
from survstat.curves.base import cause_position
from survstat.data.surv import Surv
from survstat.data.table import collected
from survstat.formula import Design, codes_of
from survstat.losses.concordance import Concordance, SampledConcordance, count_pairs
from survstat.results import archive
from survstat.results.codecs import CONCORDANCE
from survstat.results.lazy import Lazy, Transient
from survstat.results.rows import Counts, Rows, Training
from survstat.results.saving import Reader, Writer, declarations

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

Env = Mapping[str, Any] | None
Method = TypeVar("Method", bound=Callable[..., Any])
_TABLES = ("survivalcurve", "prob_times", "incidence")  # the types of prediction that take times
PREDICTIONS = ("survivalcurve", "prob_times", "prob_event", "mean_time", "median_time", "risk", "incidence")


def _lazy_on_dask(predict: Method) -> Method:
    """Makes a `predict` method lazy on a Dask DataFrame. Every subclass's is given this."""

    @wraps(predict)
    def either(fit: Fit, newdata: Any = None, *arguments: Any, **options: Any) -> Any:
        newdata = collected(newdata)
        if not is_dask(newdata):
            return predict(fit, newdata, *arguments, **options)
        from survstat.distributed.predict import predict_lazily

        return predict_lazily(fit, newdata, *arguments, **options)

    return cast(Method, either)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(ABC):
    """A fitted model. It is read-only.

    Attributes:
        call: The call that made it, as text.
        counts: The rows used, by kind of censoring, and those dropped.
        converged: Whether the optimiser reached the optimum.
    """

    kind: ClassVar[str]  # its name in saved files, which `loading.KINDS` must list
    _own_types: ClassVar[tuple[str, ...]] = ()  # its further types of prediction, which `_predict_own` makes

    call: str
    counts: Counts
    converged: bool
    design: Design
    _training: Training | None

    def __init_subclass__(cls) -> None:
        if "predict" in vars(cls):
            cls.predict = _lazy_on_dask(cls.predict)  # type: ignore[method-assign]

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

    @abstractmethod
    def summary(self) -> Summary:
        """A description of the fit, as text, HTML or LaTeX."""

    @abstractmethod
    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the fit."""

    @abstractmethod
    def _curves(self, rows: Rows) -> SurvivalCurves: ...

    @abstractmethod
    def _risk(self, rows: Rows) -> np.ndarray: ...

    def _check_saved(self, file: Reader) -> None:  # noqa: B027
        """Raise ValueError if the fields, as read from a file, do not agree. An override calls its base's."""

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The subclass's own fields, as JSON values and arrays."""
        file = Writer()
        file.write(self)
        return file.values, file.arrays

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        """The subclass's own fields from `_state`'s result, or an error if they make no sense."""
        return Reader.of(values, arrays, design).fields(declarations(cls), {}) if cls._has_hooks() else {}

    @classmethod
    def _has_hooks(cls) -> bool:
        return any({"_restore", "_restore_with"} & set(base.__dict__) for base in cls.__mro__ if base is not Fit)

    @classmethod
    def _restore_with(
        cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design, network: Any
    ) -> dict[str, Any]:
        """`_restore`, given also the `network` that was passed to `load`."""
        return cls._restore(values, arrays, design)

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

    def _concordance_of(self, rows: Training) -> Concordance:
        cluster = codes_of(rows.cluster)
        own = self._own_cause(rows)
        cause = None if own is None else rows.y.causes.index(own) + 1
        return count_pairs(rows.y, *self._ranking(rows), rows.weights, cluster, rounded=True, cause=cause)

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
            cause_position(self.causes[k], curves.causes)
            return self._risk(rows)
        times = np.linspace(curves.times[0], curves.times[-1], 11)[1:]
        return curves.incidence(times, self.causes[k]).mean(axis=1)

    def _own_cause(self, rows: Rows) -> str | None:
        """The cause that the fit is about, if it is about only one."""
        curves = self._curves(rows) if self.causes else None
        return curves.causes[0] if curves is not None and curves.subdistribution else None

    def _rows(self, wanted: str, cure: str = "") -> Training:
        if self._training is None:
            raise InputError(
                f"{wanted} needs the training rows, which a fit from Dask or a saved model does not keep{cure}"
            )
        return self._training

    def _rows_of(self, newdata: Any, env: Env) -> Rows:
        return self._rows("predicting", ": give newdata") if newdata is None else self.design.apply(newdata, env)

    def _response_of(self, newdata: Any, env: Env) -> Surv:
        return self.response if newdata is None else self.design.response(newdata, env)

    def _tying_columns(self) -> list[str]:
        """The columns of new data whose equal values make rows bear on each other's predictions."""
        return []

    def _ordering_columns(self) -> list[str]:
        """The columns that put such rows in order."""
        return []

    def curves(self, newdata: Any = None, *, env: Env = None) -> SurvivalCurves:
        """A survival curve for each row of `newdata`, or else for each row used in the fit."""
        return self._curves(self._rows_of(newdata, env))

    def _predict_own(self, rows: Rows, type: str) -> pd.DataFrame | pd.Series:
        """A prediction of one of `_own_types`."""
        raise NotImplementedError

    def _checked_type(self, type: str, times: object, cause: object) -> str:
        """The type of prediction in full, if it has a use for the `times` and the `cause` that were given."""
        type = choice("type", type, tuple(dict.fromkeys(self._own_types + PREDICTIONS)))
        if cause is not None:
            if type not in ("incidence", "risk"):
                raise InputError(f"cause has no meaning for type={type!r}; it is for 'incidence' and 'risk'")
            if type == "risk":
                cause_position(cause, self.causes)
        if times is not None and type not in _TABLES:
            raise InputError(f"times has no meaning for type={type!r}; it is for 'prob_times'")
        return type

    @_lazy_on_dask
    def predict(
        self,
        newdata: Any = None,
        type: str = "survivalcurve",
        times: ArrayLike | None = None,
        *,
        cause: object = None,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict for each row of `newdata`, or else for each row used in the fit. Missing covariates give NaN.

        Args:
            newdata: A frame or a dict of columns. A Dask DataFrame gives a lazy result, with a row for each of its own.
            type: "survivalcurve" and "prob_times" give S(t), with a row for each time and a column for each row of
                the data. The others give a Series: "prob_event" is S at the row's own observed time, then there are
                "mean_time", "median_time" and "risk", which is higher for an earlier event. A fit's class names any
                further types.
            times: Where to evaluate the curves. By default "survivalcurve" uses the model's own times, and
                "prob_times" the distinct times of the training data.
            cause: With competing risks, the one for "risk", or for "incidence", a table like "survivalcurve".
            add_zero: Whether the curves begin at time 0. By default they do, unless `times` is given.
            env: Outside variables and functions that the formula names, if they differ from the fit's.
        """
        type = self._checked_type(type, times, cause)
        rows = self._rows_of(newdata, env)
        if type in self._own_types:
            return self._predict_own(rows, type)
        curves = self._curves(rows)
        if type in _TABLES:
            zero = times is None if add_zero is None else flag("add_zero", add_zero)
            if times is None:
                observed = None if type != "prob_times" else self._rows("prob_times", ": give times").y.time
                times = curves.times if observed is None else np.unique(observed)
                times = times[times != 0]
            at = np.atleast_1d(numbers("times", times, finite=False, durations=True))
            at = np.insert(at, np.count_nonzero(at < 0), 0) if zero and 0 not in at else at
            if type != "incidence":
                return curves.to_frame(at)
            table = pd.DataFrame(curves.incidence(at, cause).T, pd.Index(at, name="time"), rows.index, copy=False)
            name = self._own_cause(rows) if cause is None else curves.causes[cause_position(cause, curves.causes)]
            table.attrs.update(steps=curves.steps, incidence=True, cause=name)
            return table
        if type == "prob_event":
            values = curves.survival_at(self._response_of(newdata, env).time)
        elif type == "risk":
            values = self._risk(rows) if cause is None else self._cause_risk(rows, cause_position(cause, self.causes))
        else:
            values = curves.mean() if type == "mean_time" else curves.median()
        return pd.Series(values, rows.index, name=type, copy=False)

    def plot_effect(
        self, variable: str, data: Any, values: Any = None, *, conf_int: bool | float = False, ax: Axes | None = None
    ) -> Axes:
        """Draw the curves as one variable varies, with the others at their median or commonest value in `data`.

        Args:
            variable: A column that the formula uses.
            data: The training data, or one row that sets the other variables.
            values: The values to show. By default, up to six levels, or else five quantiles of `data`.
            conf_int: Whether to shade 95% confidence bands, or their level.
            ax: The axes to draw on.
        """
        from survstat.plots.effect import plot_effect

        return plot_effect(self, variable, data, values, conf_int, ax)

    def _facts(self) -> dict[str, str]:
        return {"Call": shorten(self.call, 300), **self.counts.facts(self.design.status_coding.censored_label)}

    @property
    def _format_version(self) -> int:
        """The first version of the saved format that has all of this fit's fields."""
        return 1

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without its training rows, to a file that `survstat.load` reads."""
        values, arrays = self._state()
        hooked = next(base for base in type(self).__mro__ if "_state" in base.__dict__)
        if hooked is not Fit:
            inherited = {name for base in hooked.__bases__ for name in declarations(base)}
            Writer(values, arrays).write(
                self, {k: v for k, v in declarations(type(self)).items() if k not in inherited}
            )
        document = {
            "model": self.kind,
            "call": self.call,
            "counts": asdict(self.counts),
            "converged": self.converged,
            **({"sampled": True} if isinstance(self.concordance, SampledConcordance) else {}),
            "design": self.design.to_dict(),
            "fit": values,
        }
        CONCORDANCE.write(Writer(document), "concordance", self.concordance)
        archive.write(path, document, arrays, self._format_version)
