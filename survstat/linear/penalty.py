"""Quadratic penalties on a model's terms, and the choice of their strengths. See docs/methods/likelihood.md."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from survstat.linear.evidence import LONGEST_MOVE, mackay_variance

_SETTLED = 1e-4  # the move in a log strength below which no standard error changes in its fourth digit
_NO_DF = 1e-4  # a term with so few penalised degrees of freedom is as good as shrunk to nothing
_SECANT_LIMITS = (0.5, 20.0)  # on the factor by which the secant method may change a move


@dataclass(frozen=True, eq=False)
class TermPenalty:
    """strength * b' S b / 2, for the coefficients b of one term: minus the log of a normal prior.

    Attributes
    ----------
    name : str
        The term's label.
    positions : ndarray of int
        Where b is among the model's parameters.
    matrix : ndarray
        S, which is positive semi-definite; or its diagonal, for a ridge or a random effect.
    strength : float
        One over the prior's variance. If it is to be chosen, this is where the search begins, and must be positive.
    tuned : bool
        Whether the strength is chosen to maximise the marginal likelihood.
    df : float, optional
        If given, the strength is chosen to leave the term so many degrees of freedom.
    """

    name: str
    positions: np.ndarray
    matrix: np.ndarray
    strength: float = 1.0
    tuned: bool = False
    df: float | None = None

    def __post_init__(self) -> None:
        size = len(self.positions)
        if self.matrix.shape not in ((size,), (size, size)):
            raise ValueError(f"the penalty of {self.name} does not match its {size} coefficients")
        if self.strength < 0 or (self.strength == 0 and not self.is_fixed):
            raise ValueError(f"the penalty of {self.name} needs a positive strength")
        if self.df is not None and (self.tuned or not size - self.rank < self.df < size):
            raise ValueError(f"{self.name} can be given between {size - self.rank} and {size} df, unless it is tuned")

    @property
    def is_fixed(self) -> bool:
        return not self.tuned and self.df is None

    @cached_property
    def rank(self) -> int:
        """The number of directions that are penalised."""
        if self.matrix.ndim == 1:
            return int(np.count_nonzero(self.matrix))
        return int(np.linalg.matrix_rank(self.matrix, hermitian=True))

    def gradient(self, parameters: np.ndarray) -> np.ndarray:
        """In the term's own coefficients, from all the model's `parameters`."""
        own = parameters[self.positions]
        return self.strength * (self.matrix * own if self.matrix.ndim == 1 else self.matrix @ own)

    def value(self, parameters: np.ndarray) -> float:
        return float(parameters[self.positions] @ self.gradient(parameters)) / 2

    def lost_df(self, covariance: np.ndarray) -> float:
        """The degrees of freedom that the penalty takes away: strength * trace(V S), where V inverts the Hessian."""
        if self.matrix.ndim == 1:
            return self.strength * float(covariance.diagonal()[self.positions] @ self.matrix)
        return self.strength * float((covariance[np.ix_(self.positions, self.positions)] * self.matrix).sum())

    def move(self, parameters: np.ndarray, covariance: np.ndarray) -> float:
        """The change in the log of the strength that a fit at this strength asks for."""
        if self.is_fixed:
            return 0.0
        penalised_df = max(self.rank - self.lost_df(covariance), np.finfo(float).eps)
        if self.df is not None:
            unpenalised = len(self.positions) - self.rank
            return math.log(penalised_df / (self.df - unpenalised))
        # The coefficients' sum of squares is in units of the prior's variance, so this is the new variance over that.
        ratio = mackay_variance(2 * self.value(parameters), penalised_df)
        if ratio < 1 and penalised_df < _NO_DF:
            return 0.0
        return -math.log(max(ratio, 1 / LONGEST_MOVE))


@dataclass(frozen=True, eq=False)
class Penalty:
    """The sum of some terms' penalties, of which no two share a coefficient. `Penalty()` is no penalty."""

    terms: tuple[TermPenalty, ...] = ()

    def __post_init__(self) -> None:
        if len(self.terms) > 1 and np.bincount(np.concatenate([term.positions for term in self.terms])).max() > 1:
            raise ValueError("two penalties share a coefficient")

    @classmethod
    def ridge(cls, strength: float, variances: np.ndarray) -> "Penalty":
        """strength / 2 times the sum of the squared coefficients of standardised columns, which have `variances`."""
        return cls((TermPenalty("ridge", np.arange(len(variances)), variances, strength),) if strength else ())

    def with_ridge(self, strength: float, variances: np.ndarray) -> "Penalty":
        """This penalty, and a `ridge` on the columns that it leaves alone."""
        if not strength:
            return self
        others = np.ones(len(variances), dtype=bool)
        for term in self.terms:
            others[term.positions] = False
        return Penalty((*self.terms, TermPenalty("ridge", np.flatnonzero(others), variances[others], strength)))

    def __bool__(self) -> bool:
        return bool(self.terms)

    def shifted(self, first: int) -> "Penalty":
        """The same penalty, for a model that has `first` other parameters before these."""
        return Penalty(tuple(replace(term, positions=term.positions + first) for term in self.terms))

    def before(self, stop: int) -> "Penalty":
        """That of the model with only the first `stop` parameters, which must not divide a term."""
        return Penalty(tuple(term for term in self.terms if term.positions.max() < stop))

    def value(self, parameters: np.ndarray) -> float:
        return sum(term.value(parameters) for term in self.terms)

    def gradient(self, parameters: np.ndarray) -> np.ndarray:
        result = np.zeros(len(parameters))
        for term in self.terms:
            result[term.positions] = term.gradient(parameters)
        return result

    def added_to(self, hessian: np.ndarray) -> np.ndarray:
        """`hessian` plus the penalty's: a new array, unless there is no penalty."""
        result = hessian.copy() if self.terms else hessian
        for term in self.terms:
            own = term.positions
            cells = (own, own) if term.matrix.ndim == 1 else np.ix_(own, own)
            result[cells] += term.strength * term.matrix
        return result

    def lost_df(self, covariance: np.ndarray) -> np.ndarray:
        """The degrees of freedom that each term loses, given the inverse of the penalised Hessian."""
        return np.array([term.lost_df(covariance) for term in self.terms])


class StrengthSearch:
    """Finds the strengths at which no term asks for a `move`, one fit at a time.

    The moves alone get there slowly, so each is stretched by the secant method, from the move before it.
    """

    def __init__(self) -> None:
        self._last: tuple[np.ndarray, np.ndarray] | None = None  # the moves that were asked for, and those made

    def next_penalty(self, penalty: Penalty, parameters: np.ndarray, covariance: np.ndarray) -> Penalty | None:
        """The penalty to try after a fit under `penalty`, or None if that is the one."""
        asked = np.array([term.move(parameters, covariance) for term in penalty.terms])
        if (np.abs(asked) < _SETTLED).all():
            return None
        stretch = np.ones(len(asked))
        if self._last is not None:
            last_asked, last_made = self._last
            closer = (last_asked - asked) * last_made > 0
            stretch[closer] = np.clip(last_made[closer] / (last_asked - asked)[closer], *_SECANT_LIMITS)
        made = np.clip(asked * stretch, -math.log(LONGEST_MOVE), math.log(LONGEST_MOVE))
        self._last = (asked, made)
        moves = zip(penalty.terms, made, strict=True)
        return Penalty(tuple(replace(term, strength=term.strength * math.exp(move)) for term, move in moves))
