"""The random effects of a fit: their tables, their lines in a summary, and their part in predictions."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, TypeVar

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat._util.report import listing, state_p
from survstat.curves import SurvivalCurves
from survstat.curves.bands import normal_quantile
from survstat.curves.deviations import GroupErrors
from survstat.data.rows import Factor, Rows, codes_of
from survstat.data.types import Data
from survstat.formula import Design
from survstat.formula.syntax import walk
from survstat.linear.matrix import DesignMatrix
from survstat.results.codecs import Array, Number, Part, Text
from survstat.results.fit import Env
from survstat.results.hypotheses import ChiSquare
from survstat.results.inference import Inference
from survstat.results.regression import RegressionFit
from survstat.results.saving import Codec, Reader, Writer, require, saved
from survstat.results.term_lines import TermLine

if TYPE_CHECKING:
    from matplotlib.axes import Axes

R = TypeVar("R", bound=Rows)

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # that fits in 64 bits
_PREFIXES = {"gamma": "gamma", "gaussian": "gauss"}  # of R's names for effects that are among the coefficients
_FIRST_FORMAT = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomEffect:
    """The estimates of one random term, whose groups are its levels in the fit's design.

    A prediction's error from its group's effect has two independent parts: minus `slopes` times the error of the
    fit's parameters, and one of `residual_variances`. Both end with an entry for a new group.
    """

    label: str = field(metadata=saved(Text()))
    name: str = field(metadata=saved(Text()))
    distribution: str = field(metadata=saved(Text(_PREFIXES)))
    variance: float = field(metadata=saved(Number(least=0)))
    df: float = field(metadata=saved(Number(least=0)))
    values: np.ndarray = field(metadata=saved(Array("levels")))
    se: np.ndarray = field(metadata=saved(Array("levels", least=0)))
    residual_variances: np.ndarray = field(metadata=saved(Array("levels + 1", least=0)))
    slopes: np.ndarray = field(metadata=saved(Array("levels + 1", "parameters")))
    # If `coef` shows the effects: their covariance with the fit's parameters, and then with all the effects shown.
    covariance: np.ndarray | None = field(default=None, metadata=saved(Array("levels", None), absent=None))

    @property
    def line(self) -> TermLine:
        """Its line in a summary. The statistic is R's: the sum of the effects' squared z values."""
        z = np.divide(self.values, self.se, out=np.zeros(len(self.se)), where=self.se > 0)
        note = f"{len(self.values):,} groups, variance {self.variance:.3g}, sd {math.sqrt(self.variance):.3g}"
        strength = 1 / self.variance if self.variance else math.inf
        return TermLine(self.label, ChiSquare(float(z @ z), self.df), note=note, strength=strength)


class _Terms(Codec):
    """Saves each random term of the formula as a part of its own."""

    @staticmethod
    def _part(k: int) -> tuple[Part, str]:
        return Part(RandomEffect, prefix=f"random{k}_", nested=True), f"term{k}"

    def write(self, file: Writer, key: str, value: tuple[RandomEffect, ...]) -> None:
        for k, effect in enumerate(value):
            part, own_key = self._part(k)
            part.write(file, own_key, effect)

    def read(self, file: Reader, key: str) -> tuple[RandomEffect, ...]:
        parts = map(self._part, range(len(file.design.random_terms)))
        return tuple(part.read(file, own_key) for part, own_key in parts)


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomEffects:
    """The estimates of all a fit's random terms. It is false if there are none, and iterates over them.

    Attributes
    ----------
    terms : tuple of RandomEffect
    integrated_loglik : float
        The log-likelihood with the effects integrated out.
    gain : float
        That less the log-likelihood without them; NaN unless it is a test, of variances that are all estimated.
    """

    terms: tuple[RandomEffect, ...] = field(default=(), metadata=saved(_Terms()))
    integrated_loglik: float = field(default=math.nan, metadata=saved(Number()))
    gain: float = field(default=math.nan, metadata=saved(Number(nan=True)))

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickles and copies keep `NO_EFFECTS` the one object that it is, which is how saving knows it."""
        return super().__reduce_ex__(protocol) if self.terms else "NO_EFFECTS"

    def __iter__(self) -> Iterator[RandomEffect]:
        return iter(self.terms)

    def __len__(self) -> int:
        return len(self.terms)

    @property
    def pvalue(self) -> float:
        """That of twice the `gain`, for variances at their boundary. With several terms it is an upper bound."""
        chisq = max(2 * self.gain, 0)
        fewer = ChiSquare(chisq, len(self) - 1).pvalue if len(self) > 1 else float(chisq == 0)
        return (fewer + ChiSquare(chisq, len(self)).pvalue) / 2


NO_EFFECTS = RandomEffects()


class EffectErrors(NamedTuple):
    """What the random effects add to the errors of some rows' linear predictors, as in `RandomEffect`."""

    slopes: np.ndarray  # rows x parameters
    variances: np.ndarray


def with_effects(rows: R, effects: RandomEffects) -> R:
    """The rows, with their groups' `effects` added to their offset. That of a new group is 0."""
    if not effects:
        return rows
    offset = np.zeros(len(rows)) if rows.offset is None else rows.offset.copy()
    for effect in effects:
        offset += np.append(effect.values, 0)[codes_of(rows.factor(effect.label))]
    offset[~rows.complete] = np.nan
    return replace(rows, offset=offset)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixedRegressionFit(RegressionFit):
    """A regression whose formula may have random effects, such as ``(1 | g)`` and ``frailty(g)``.

    A prediction uses the effect of the row's group, or 0 for a group that the fit did not see.

    See Also
    --------
    coxph, survreg, propodds, crr : Fit one.

    References
    ----------
    Therneau, T. M., Grambsch, P. M. and Pankratz, V. S. (2003). Penalized survival models and frailty. Journal of
    Computational and Graphical Statistics, 12, 156-175.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(time, status) ~ sex + frailty(inst, theta = 0.04)", ss.datasets.load("lung"))
    >>> fit.random_sd.round(2).to_dict(), len(fit.random_effects["inst"]), fit.integrated_loglik < fit.loglik
    ({'inst': 0.2}, 18, True)
    """

    _random: RandomEffects = field(
        default=NO_EFFECTS, metadata=saved(Part(RandomEffects, nested=True), absent=NO_EFFECTS)
    )

    @property
    def random_sd(self) -> pd.Series:
        """The standard deviation of each random term, by its groups' name. A gamma term's is that of exp(effect)."""
        return pd.Series({each.name: math.sqrt(each.variance) for each in self._random}, name="sd", dtype=float)

    @property
    def random_effects(self) -> dict[str, pd.Series]:
        """For each random term, by its groups' name, what each group adds to the linear predictor."""
        return {
            each.name: pd.Series(each.values, self._groups(each), name="effect", copy=True) for each in self._random
        }

    @property
    def integrated_loglik(self) -> float | None:
        """The log-likelihood with any random effects integrated out. `loglik` is given their estimates."""
        return self._random.integrated_loglik if self._random else self.loglik

    def _loglik_and_df_to_compare(self) -> tuple[float, float]:
        """Where variances were estimated, the effects are integrated out, and each variance is one parameter."""
        loglik, df = super()._loglik_and_df_to_compare()
        if math.isnan(self._random.gain):
            return loglik, df
        return self._random.integrated_loglik, df + sum(1 - effect.df for effect in self._random)

    def random_table(self, term: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """The effects of one random term, with intervals for their true values.

        Parameters
        ----------
        term : str, optional
            The name of its groups, as in `random_sd`. It is needed only if there are several.
        level : float
            The coverage of the intervals.

        Returns
        -------
        DataFrame
            A row for each group, with the columns `effect`, `se`, `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ sex + frailty(inst, df = 4)", ss.datasets.load("lung"))
        >>> fit.random_table().shape
        (18, 4)
        """
        effect = self._random_term(term)
        reach = normal_quantile("level", level) * effect.se
        table = {"effect": effect.values, "se": effect.se, "lower": effect.values - reach}
        return pd.DataFrame(table | {"upper": effect.values + reach}, self._groups(effect), copy=True)

    def plot_random(self, term: str | None = None, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
        """Draw the effects of one random term in order, with their intervals.

        Parameters
        ----------
        term : str, optional
            The name of its groups, as in `random_sd`. It is needed only if there are several.
        level : float
            The coverage of the intervals.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ sex + frailty(inst, df = 4)", ss.datasets.load("lung"))
        >>> fit.plot_random().get_xlabel()
        'Log hazard ratio (95% interval)'
        """
        from survstat.plots.random import plot_effects

        return plot_effects(self.random_table(term, level), self.ratio_name, level, ax)

    def plot(self, ax: Axes | None = None, level: float = 0.95, *, term: str | None = None) -> Axes:
        for effect in self._random:
            if term in (effect.label, effect.name) or (term is None and not self.design.names):
                return self.plot_random(effect.name, level=level, ax=ax)
        return super().plot(ax, level, term=term)

    @property
    def coef(self) -> pd.Series:
        """The coefficients, under R's names. As in R, the effects of a frailty that is not sparse are among them."""
        return self._with_shown(super().coef, [each.values for each in self._shown])

    @property
    def se(self) -> pd.Series:
        """The standard errors of `coef`: the robust ones if the fit has them."""
        return self._with_shown(super().se, [each.se for each in self._shown])

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of all parameters, and of any effects in `coef`. As in R, an aliased one has zeros."""
        if not self._shown:
            return super().vcov
        rows = np.vstack([each.covariance for each in self._shown if each.covariance is not None])
        names = pd.Index([*self._names, *self._shown_names])
        joined = pd.DataFrame(np.block([[self._covariance, rows[:, : len(self._names)].T], [rows]]), names, names)
        order = self._formula_order(len(self._names))
        return joined.iloc[order, order]

    def confint(self, level: float = 0.95, method: str = "wald") -> pd.DataFrame:
        if not self._shown or method != "wald":
            return super().confint(level, method)
        names = self.coef.index
        return Inference(tuple(names), self.coef.to_numpy(), self.vcov.loc[names, names].to_numpy()).confint(level)

    @property
    def _shown(self) -> list[RandomEffect]:
        return [each for each in self._random if each.covariance is not None]

    @property
    def _shown_names(self) -> list[str]:
        """R's, such as "gamma:1". If several terms are shown, each has its groups' name too."""
        several = len(self._shown) > 1
        return [
            f"{_PREFIXES[each.distribution]}:{each.name + ':' if several else ''}{level}"
            for each in self._shown
            for level in self.design.codings[each.label].levels
        ]

    def _with_shown(self, own: pd.Series, shown: list[np.ndarray]) -> pd.Series:
        if not shown:
            return own
        joined = pd.Series(np.concatenate([own, *shown]), pd.Index([*own.index, *self._shown_names]), name=own.name)
        return joined.iloc[self._formula_order(len(own))]

    def _formula_order(self, count: int) -> np.ndarray:
        """What puts the first `count` parameters, and then the effects shown, in the order of the formula's terms."""
        design = self.design
        written = list(design.expanded.variables)
        first = self._names.index(design.names[0]) if design.names else count
        places = [np.arange(count)]
        for effect in self._shown:
            earlier = written[: written.index(effect.label)]
            columns = design.layout.starts[sum(term.label in earlier for term in design.expanded.terms)]
            places.append(np.full(len(effect.values), first + columns - 0.5))
        return np.concatenate(places).argsort(kind="stable")

    def _groups(self, effect: RandomEffect) -> pd.Index:
        """A term's levels: as integers, if its column held those."""
        levels = self.design.codings[effect.label].levels
        is_number = self.design.right.columns.get(effect.name) == "number"
        if is_number and all(map(_WHOLE_NUMBER.fullmatch, levels)):
            return pd.Index(list(map(int, levels)), name=effect.name)
        return pd.Index(levels, name=effect.name)

    def _random_term(self, term: str | None) -> RandomEffect:
        if not self._random:
            raise InputError("the model has no random effects: add a term such as (1 | g) to its formula")
        matches = [each for each in self._random if term in (None, each.name, each.label)]
        if len(matches) != 1:
            raise InputError(f"term must be one of {listing([repr(each.name) for each in self._random])}")
        return matches[0]

    @property
    def _term_lines(self) -> list[TermLine]:
        return [*super()._term_lines, *(effect.line for effect in self._random)]

    def _facts(self) -> dict[str, str]:
        """With a line on the integrated likelihood, and on its test against the model with no random effects."""
        random = self._random
        if not random:
            return super()._facts()
        fact = f"integrated log-likelihood {random.integrated_loglik:,.2f}"
        if not math.isnan(random.gain):
            fact += f"; against none, chisq {max(2 * random.gain, 0):,.2f}, {state_p(random.pvalue)}"
        return super()._facts() | {"Random effects": fact}

    def _apply(self, design: Design, newdata: Data, env: Env) -> Rows:
        return with_effects(design.apply(newdata, env), self._random)

    def _population_curves(self, newdata: Data, but: str) -> SurvivalCurves:
        """The curves were the rows in new groups, except in the random terms that use the column `but`."""
        rows = self.design.apply(newdata)
        for label in self.design.random_terms:
            if not any(node.value == but for node in walk(self.design.expanded.variables[label])):
                rows = rows.with_columns(**{label: Factor(np.full(len(rows), -1), self.design.codings[label].levels)})
        return self._curves(with_effects(rows, self._random))

    def _effect_errors(self, rows: Rows) -> EffectErrors:
        slopes = np.zeros((len(rows), len(self._names)))
        variances = np.zeros(len(rows))
        for effect in self._random:
            codes = codes_of(rows.factor(effect.label))
            slopes += effect.slopes[codes]
            variances += effect.residual_variances[codes]
        return EffectErrors(slopes, variances)

    def _group_errors(self, rows: Rows) -> GroupErrors:
        """What `_effect_errors` sums as its variances. All rows of new groups are taken to share one."""
        shape = (len(rows), len(self._random))
        errors = GroupErrors(np.empty(shape, dtype=np.intp), np.empty(shape))
        for k, effect in enumerate(self._random):
            errors.groups[:, k] = codes_of(rows.factor(effect.label))
            errors.variances[:, k] = effect.residual_variances[errors.groups[:, k]]
        return errors

    def _error_columns(self, rows: Rows) -> tuple[DesignMatrix, np.ndarray | None]:
        """For a model whose parameters are the columns': each row's slopes in them, and any further variance."""
        if not self._random:
            return rows.matrix, None
        errors = self._effect_errors(rows)
        return DesignMatrix.of(rows.x - errors.slopes), errors.variances

    @property
    def _format_version(self) -> int:
        return max(super()._format_version, _FIRST_FORMAT if self._random else 0)

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        shown = len(self._names) + sum(len(each.values) for each in self._shown)
        require(len(self._random) == len(self.design.random_terms), "its random effects do not match its formula")
        for effect, label in zip(self._random, self.design.random_terms, strict=True):
            levels = self.design.codings[label].levels if label in self.design.codings else ()
            matches = effect.label == label and effect.slopes.shape == (len(levels) + 1, len(self._names))
            matches &= effect.covariance is None or effect.covariance.shape[1] == shown
            require(matches, "its random effects do not match its formula")
