"""The table of families. An entry joins a compiled kernel to its names, start values, quantiles and means."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from survstat.curves.distributions import Distribution, solve
from survstat.curves.mixture import CureMixture
from survstat.losses.parametric import gamma, generalised_f, hazards, linked
from survstat.losses.parametric.family import Kind
from survstat.models.survreg.settings import Breaks, Freedom, Knots, Settings

CURE = "cure"  # the name of the cured fraction's formula, among a design's further ones
_FAR_LEFT = -40  # below this z, the extreme-value law's survival is 1 to the last digit
# The generalised gamma nears a power law as 1 / Q^2, too slowly for the optimiser's signs of divergence.
_LIMITING_Q = 100.0
_LIMITING_LOG_P = 12.0  # beyond which no data can tell the generalised F from its limits
_FIRST_CURED = (0.02, 0.9)  # the limits of a first guess, which the likelihood could not pull back from 0 or 1
_SERIES_BELOW = 1e-4  # where three terms of a series are more exact than a difference that cancels


class Guess(NamedTuple):
    """A rough idea of the times, from which a fit starts."""

    centre: float  # on the kernel's scale
    sd: float
    rate: float  # events per unit of time at risk
    cured: float = 0.0  # the share that never has the event


@dataclass(frozen=True)
class Entry:
    """A family as `survreg` sees it.

    Attributes
    ----------
    title : str
        Its name in a summary.
    distribution : Distribution
        Its functions.
    names : tuple of str
        Each parameter as it is estimated. The formula acts on the first.
    start : callable
        From a `Guess` to the parameters to start from.
    ancillary : dict
        The names that `anc` takes, each with its parameter and the sign of its coefficients.
    ratio : str or None
        What the exponential of a coefficient is.
    direction : int
        1 if a higher first parameter means earlier events, otherwise -1.
    stratified : tuple of int
        The parameters that `strata()` gives a value each.
    classic : bool
        Whether it is a family of R's survreg.
    single_peak : bool
        Whether its density is log-concave, so that a location and one scale have no second maximum.
    extreme : bool
        Whether it is a location and a scale of the extreme-value law, as Weibull's is.
    plateau : bool
        Whether its curves can level off above 0.
    bends : ndarray
        Times at which its curves change their form.
    limits : dict of int to float
        For some parameters, the size beyond which the family cannot be told from its limit at infinity.
    edges : dict of int to str
        For some parameters, what to say of a fit whose constant heads for minus infinity, where a simpler model lies.
    uncured : Entry or None
        With a cured fraction, whose log odds are then the last parameter: the family of the others.
    """

    title: str
    distribution: Distribution
    names: tuple[str, ...]
    start: Callable[[Guess], list[float]]
    ancillary: dict[str, tuple[int, int]]
    ratio: str | None
    direction: int
    stratified: tuple[int, ...] = (1,)
    classic: bool = False
    single_peak: bool = False
    extreme: bool = False
    plateau: bool = False
    bends: np.ndarray = field(default_factory=lambda: np.zeros(0))
    limits: dict[int, float] = field(default_factory=dict)
    edges: dict[int, str] = field(default_factory=dict)
    uncured: "Entry | None" = None


class Standard(NamedTuple):
    """A distribution without parameters, for location-scale families and splines."""

    kernel: linked.Standard
    inverse: Callable[[np.ndarray], np.ndarray]  # from log S
    mean: float
    excess: Callable[[np.ndarray], np.ndarray]  # the integral of S from z on
    moment: Callable[[np.ndarray], np.ndarray]  # s -> log E exp(sZ)


def _extreme_excess(z: np.ndarray) -> np.ndarray:
    return np.where(z < _FAR_LEFT, -z - np.euler_gamma, special.exp1(np.exp(z)))


def _extreme_inverse(level: np.ndarray) -> np.ndarray:
    return np.log(-level)


def _normal_excess(z: np.ndarray) -> np.ndarray:
    return np.where(z == np.inf, 0, np.exp(-z * z / 2) / np.sqrt(2 * np.pi) - z * special.ndtr(-z))


EXTREME = Standard(
    linked.Extreme(), _extreme_inverse, -np.euler_gamma, _extreme_excess, lambda s: special.gammaln(1 + s)
)
NORMAL = Standard(linked.Normal(), lambda level: -special.ndtri_exp(level), 0, _normal_excess, lambda s: s * s / 2)
LOGISTIC = Standard(
    linked.Logistic(),
    lambda level: np.log(-np.expm1(level)) - level,
    0,
    lambda z: np.logaddexp(0, -z),
    lambda s: np.where(s >= 1, np.inf, -np.log(np.sinc(s))),
)
SPLINE_SCALES = {
    "hazard": (EXTREME, "hazard ratio"),
    "odds": (LOGISTIC, "ratio of the odds of an event by any time"),
    "normal": (NORMAL, None),
}


def _student(df: float) -> Standard:
    def inverse(level: np.ndarray) -> np.ndarray:
        tail = np.minimum(np.exp(level), -np.expm1(level))
        return np.where(tail == 0, np.inf, -special.stdtrit(df, tail)) * np.where(level > -np.log(2), -1, 1)

    def excess(z: np.ndarray) -> np.ndarray:
        density = (1 + z * z / df) ** (-(df + 1) / 2) / np.sqrt(df) / special.beta(df / 2, 0.5)
        return np.where(z == np.inf, 0, (df + z * z) / (df - 1) * density - z * special.stdtr(df, -z))

    return Standard(linked.Student(df), inverse, 0, excess, lambda s: s + np.inf)


def _location_scale(title: str, standard: Standard, logarithmic: bool, **aliases: int) -> Entry:
    def expectation(theta: np.ndarray) -> np.ndarray:
        scale = np.exp(theta[1])
        return np.exp(theta[0] + standard.moment(scale)) if logarithmic else theta[0] + scale * standard.mean

    def integral(start: np.ndarray, stop: np.ndarray, theta: np.ndarray) -> np.ndarray:
        scale = np.exp(theta[1])
        return scale * (standard.excess((start - theta[0]) / scale) - standard.excess((stop - theta[0]) / scale))

    distribution = Distribution(
        linked.LocationScale(standard.kernel, logarithmic),
        positive=logarithmic,
        inverse=lambda level, theta: theta[0] + np.exp(theta[1]) * standard.inverse(level),
        expectation=expectation,
        integral=None if logarithmic else integral,
    )
    return Entry(
        title,
        distribution,
        ("location", "Log(scale)"),
        lambda guess: [guess.centre + guess.sd / 2, np.log(guess.sd)],
        {name: (1, sign) for name, sign in {"scale": 1, **aliases}.items()},
        "time ratio" if logarithmic else None,
        direction=-1,
        classic=True,
        single_peak=not isinstance(standard.kernel, linked.Student),
        extreme=standard is EXTREME,
    )


def _standard_gamma(level: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Quantiles of the generalised gamma's W. Rows mostly share a shape and a level, and then share the work."""
    level, q = np.broadcast_arrays(level, q)
    pairs, back = np.unique(np.where(np.isnan(level), 1, level + 1j * q).ravel(), return_inverse=True)
    theta = np.array([np.zeros(len(pairs)), np.zeros(len(pairs)), pairs.imag])
    return solve(gamma.GeneralisedGamma(), pairs.real, theta)[back].reshape(level.shape)


def _gamma() -> Entry:
    def inverse(level: np.ndarray, theta: np.ndarray) -> np.ndarray:
        q = np.exp(-theta[1] / 2)
        return theta[1] - theta[0] + q * _standard_gamma(level, q)

    distribution = Distribution(gamma.Gamma(), inverse=inverse, expectation=lambda theta: np.exp(theta[1] - theta[0]))

    def start(guess: Guess) -> list[float]:
        shape = np.log((1 + np.hypot(1, 1.5 * guess.sd)) / 2) - 2 * np.log(guess.sd)
        return [shape + np.log(guess.rate), shape]

    return Entry("Gamma", distribution, ("Log(rate)", "Log(shape)"), start, {"shape": (1, 1)}, "rate ratio", 1)


def _generalised_gamma() -> Entry:
    kernel = gamma.GeneralisedGamma()

    def expectation(theta: np.ndarray) -> np.ndarray:
        # Tilting W by exp(sigma W) gives the family's own density, with Q / sqrt(1 + sigma Q), moved and stretched.
        sigma = np.exp(theta[1])
        q = theta[2]
        zero = np.zeros(theta.shape[1])
        x = sigma * q
        own, tilted = (
            kernel.evaluate(Kind.DENSITY, zero[None], np.array([zero, zero, v]))[0] for v in (q, q / np.sqrt(1 + x))
        )
        bend = np.where(np.abs(x) < _SERIES_BELOW, 0.5 - x / 6 + x * x / 12, ((1 + x) * np.log1p(x) - x) / x**2)
        return np.where(x <= -1, np.inf, np.exp(theta[0] + sigma**2 * bend + own - tilted - np.log1p(x) / 2))

    def inverse(level: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return theta[0] + np.exp(theta[1]) * _standard_gamma(level, theta[2])

    return Entry(
        "Generalised gamma",
        Distribution(kernel, inverse=inverse, expectation=expectation),
        ("mu", "Log(sigma)", "Q"),
        lambda guess: [guess.centre + guess.sd / 2, np.log(guess.sd), 0.5],
        {"sigma": (1, 1), "Q": (2, 1)},
        "time ratio",
        direction=-1,
        limits={2: _LIMITING_Q},
    )


def _generalised_f() -> Entry:
    kernel = generalised_f.GeneralisedF()

    def inverse(level: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return np.array([solve(kernel, row, theta, theta[0]) for row in level]).reshape(level.shape)

    return Entry(
        "Generalised F",
        Distribution(kernel, inverse=inverse),
        ("mu", "Log(sigma)", "Q", "Log(P)"),
        lambda guess: [guess.centre + guess.sd / 2, np.log(guess.sd), 0.5, 0],
        {"sigma": (1, 1), "Q": (2, 1), "P": (3, 1)},
        "time ratio",
        direction=-1,
        limits={2: _LIMITING_Q, 3: _LIMITING_LOG_P},
        edges={3: "has P = 0, which is the generalised gamma: use dist='gengamma'"},
    )


def _gompertz() -> Entry:
    def inverse(level: np.ndarray, theta: np.ndarray) -> np.ndarray:
        flat = -level * np.exp(-theta[0])
        return np.where(theta[1] == 0, flat, np.log1p(np.maximum(theta[1] * flat, -1)) / theta[1])

    distribution = Distribution(hazards.Gompertz(), inverse=inverse)
    names = ("Log(rate)", "shape")
    return Entry(
        "Gompertz",
        distribution,
        names,
        lambda g: [np.log(g.rate), 0],
        {"shape": (1, 1)},
        "hazard ratio",
        1,
        plateau=True,
    )


def _piecewise(breaks: np.ndarray) -> Entry:
    kernel = hazards.Piecewise(breaks)
    edges = np.r_[0, breaks, np.inf]
    later = range(1, len(breaks) + 1)

    def rate(k: int, theta: np.ndarray) -> np.ndarray:
        return np.exp(theta[0] + (theta[k] if k else 0))

    def inverse(level: np.ndarray, theta: np.ndarray) -> np.ndarray:
        left = -level
        time = np.zeros(level.shape)
        for k, width in enumerate(np.diff(edges)):
            time += np.clip(left / rate(k, theta), 0, width)
            left = left - width * rate(k, theta)
        return time

    def integral(start: np.ndarray, stop: np.ndarray, theta: np.ndarray) -> np.ndarray:
        total = np.zeros(len(start))
        spent = 0.0
        for k in range(len(breaks) + 1):
            a, b = np.clip([start, stop], edges[k], edges[k + 1])
            hazard = rate(k, theta)
            total -= np.exp(-spent - hazard * (a - edges[k])) * np.expm1(-hazard * np.where(a == b, 0, b - a)) / hazard
            spent = spent + hazard * (edges[k + 1] - edges[k])
        return total

    return Entry(
        "Piecewise exponential",
        Distribution(kernel, inverse=inverse, integral=integral),
        ("Log(rate)", *(f"piece{k + 1}" for k in later)),
        lambda guess: [np.log(guess.rate)] + [0] * len(breaks),
        {f"piece{k + 1}": (k, 1) for k in later},
        "hazard ratio",
        direction=1,
        stratified=(0, *later),
        bends=breaks,
    )


def _spline(knots: np.ndarray, scale: str) -> Entry:
    standard, ratio = SPLINE_SCALES[scale]
    size = len(knots)
    kernel = linked.Spline(standard.kernel, knots)

    def inverse(level: np.ndarray, theta: np.ndarray) -> np.ndarray:
        middle = np.full(theta.shape[1], knots.mean())
        return np.array([solve(kernel, row, theta, middle) for row in level]).reshape(level.shape)

    return Entry(
        "Royston-Parmar spline",
        Distribution(kernel, inverse=inverse),
        tuple(f"gamma{k}" for k in range(size)),
        lambda guess: [-guess.centre / guess.sd - 0.5, 1 / guess.sd] + [0] * (size - 2),
        {f"gamma{k}": (k, 1) for k in range(1, size)},
        ratio,
        direction=1,
        stratified=tuple(range(size)),
    )


def _with_cure(uncured: Entry) -> Entry:
    last = len(uncured.names)
    no_cure = "has no cured fraction, as when follow-up ends before the curve levels off: simplify or drop cure"
    return replace(
        uncured,
        title=f"{uncured.title} cure",
        distribution=CureMixture.of([uncured.distribution], sign=-1),
        names=(*uncured.names, f"{CURE}(Intercept)"),
        start=lambda guess: [*uncured.start(guess), special.logit(np.clip(guess.cured, *_FIRST_CURED))],
        ancillary=uncured.ancillary | {CURE: (last, 1)},
        single_peak=False,
        plateau=True,
        edges=uncured.edges | {last: no_cure},
        uncured=uncured,
    )


class Listing(NamedTuple):
    """What is known of a family before the data give it its settings."""

    make: Callable[..., Entry]  # from the settings
    settings: Settings = Settings()
    times: tuple[str, ...] = ()  # "event at 0" if its density is finite there, or "negative"
    scalable: bool = False  # whether survreg's `scale` can fix its second parameter
    fixed_scale: float | None = None

    @property
    def arguments(self) -> tuple[str, ...]:
        """Those of survreg that it reads."""
        return ("scale", *self.settings.arguments) if self.scalable else self.settings.arguments

    @property
    def takes(self) -> frozenset[str]:
        """The responses that it honours, as `check_response` names them, and offsets."""
        return frozenset(("left", "interval", "entry", "offset", "censored at 0", *self.times))


def _classic(
    title: str, standard: Standard, logarithmic: bool, fixed_scale: float | None = None, **aliases: int
) -> Listing:
    make = partial(_location_scale, title, standard, logarithmic, **aliases)
    return Listing(make, times=() if logarithmic else ("negative",), scalable=True, fixed_scale=fixed_scale)


FAMILIES = {
    "weibull": _classic("Weibull", EXTREME, True, shape=-1),
    "exponential": _classic("Exponential", EXTREME, True, fixed_scale=1.0),
    "rayleigh": _classic("Rayleigh", EXTREME, True, fixed_scale=0.5),
    "lognormal": _classic("Log-normal", NORMAL, True, sdlog=1),
    "loglogistic": _classic("Log-logistic", LOGISTIC, True, shape=-1),
    "gaussian": _classic("Gaussian", NORMAL, False),
    "logistic": _classic("Logistic", LOGISTIC, False),
    "extreme": _classic("Extreme value", EXTREME, False),
    "t": Listing(lambda df: _location_scale("Student's t", _student(df), False), Freedom(), ("negative",), True),
    "gamma": Listing(_gamma),
    "gengamma": Listing(_generalised_gamma),
    "genf": Listing(_generalised_f),
    "gompertz": Listing(_gompertz, times=("event at 0",)),
    "piecewise": Listing(_piecewise, Breaks(), ("event at 0",)),
    "spline": Listing(_spline, Knots(list(SPLINE_SCALES))),
}
ARGUMENTS = tuple(dict.fromkeys(name for family in FAMILIES.values() for name in family.arguments))


def entry_of(dist: str, settings: Mapping[str, Any], cure: bool = False) -> Entry:
    """The entry for a family and its settings, with a cured fraction if `cure`."""
    return _build(dist, settings, cure) if settings else _plain(dist, cure)


@cache
def _plain(dist: str, cure: bool) -> Entry:
    return _build(dist, {}, cure)


def _build(dist: str, settings: Mapping[str, Any], cure: bool) -> Entry:
    if cure:
        entry = _with_cure(entry_of(dist, settings))
    else:
        arrays = {k: np.array(v, dtype=float) if isinstance(v, list) else v for k, v in settings.items()}
        entry = FAMILIES[dist].make(**arrays)
    return replace(entry, distribution=replace(entry.distribution, recipe=(_distribution, (dist, settings, cure))))


def _distribution(dist: str, settings: Mapping[str, Any], cure: bool = False) -> Distribution:
    return entry_of(dist, settings, cure).distribution
