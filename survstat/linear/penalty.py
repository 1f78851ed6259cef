"""Quadratic penalties on a model's terms, and the choice of their strengths. See docs/methods/likelihood.md."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from survstat.linear.evidence import LONGEST_MOVE, mackay_variance

_SETTLED = 1e-4  # the move in a log strength below which no standard error changes in its fourth digit
_NO_DF = 1e-4  # a term with so few penalised degrees of freedom is as good as shrunk to nothing
_SECANT_LIMITS = (0.5, 20.0)  # on the factor by which the secant method may change a move
_FIRST_DF = 3.0  # penalised degrees of freedom, from which a spline's search is as near to straight as to wiggly
_STRAIGHT_DF = 1e-3  # a spline with so few is as good as straight, and a stronger penalty would only lose digits
_LONGEST_STRETCH = 0.5  # that the secant method may add to a modelled move in a log strength
_WEAKEST = 1e-7  # of a smooth's first strength: a penalty so weak is none, and a weaker one would not regularise
_MOST_MODELLED = 200  # coefficients, up to which a whole search on a quadratic model costs less than one refit
_MODEL_SETTLED = _SETTLED / 100
_MODEL_STEPS = 60  # of that search, which usually takes under 10
_LONGEST_MODELLED_MOVE = 1e6  # the greatest factor by which it may change a strength
_JITTER = 1e-10  # lets a block with aliased columns be factored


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
    criterion : {"evidence", "aic"}
        What a `tuned` strength optimises: the marginal likelihood, or Akaike's criterion.
    unpenalised : int, optional
        The number of directions that S leaves free. Give it if it is known: rounding can hide a small eigenvalue.
    form : {"", "spline", "ridge"}
        The last two are smooths: terms of a few coefficients, whose degrees of freedom are Gray's, as in R.
    root : ndarray, optional
        R, where S = R'R. Under a strong penalty R b is small, and S b would lose it to rounding.
    least_strength : float
        Where a search gives up, if the data ask for ever less.
    """

    name: str
    positions: np.ndarray
    matrix: np.ndarray
    strength: float = 1.0
    tuned: bool = False
    df: float | None = None
    criterion: str = "evidence"
    unpenalised: int | None = None
    form: str = ""
    root: np.ndarray | None = None
    least_strength: float = 0.0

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
        if self.unpenalised is not None:
            return len(self.positions) - self.unpenalised
        if self.matrix.ndim == 1:
            return int(np.count_nonzero(self.matrix))
        scale = np.sqrt(np.where(self.matrix.diagonal() > 0, self.matrix.diagonal(), 1))  # no column's unit matters
        return int(np.linalg.matrix_rank(self.matrix / scale / scale[:, None], hermitian=True))

    @property
    def hessian(self) -> np.ndarray:
        """strength * S, as a square matrix."""
        return self.strength * (np.diag(self.matrix) if self.matrix.ndim == 1 else self.matrix)

    def started(self, information: np.ndarray) -> "TermPenalty":
        """With about the strength that leaves a smooth its `df`, or a few, given its own block of `information`."""
        unit = replace(self, strength=1.0).hessian
        penalised = unit.diagonal() > 0
        balance = information.diagonal()[penalised].sum() / unit.trace()
        if not 0 < balance < np.inf:
            return self
        both = information + balance * unit
        scale = np.sqrt(np.maximum(both.diagonal(), np.finfo(float).tiny))
        try:
            root = np.linalg.cholesky(both / scale / scale[:, None] + _JITTER * np.eye(len(both))) * scale[:, None]
        except np.linalg.LinAlgError:
            return self
        # In each of these directions the data have a share of the curvature, and the penalty the rest.
        shares = np.linalg.eigvalsh(np.linalg.solve(root, np.linalg.solve(root, information).T))
        shares = np.clip(shares[: self.rank], 0, 1)
        wanted = min(_FIRST_DF, self.rank / 2) if self.df is None else self.df - len(both) + self.rank
        logs = np.linspace(math.log(_LONGEST_MODELLED_MOVE), -math.log(_LONGEST_MODELLED_MOVE), _MODEL_STEPS)
        dfs = (shares / (shares + np.exp(logs)[:, None] * (1 - shares))).sum(axis=1)
        strength = balance * math.exp(np.interp(wanted, dfs, logs))
        return replace(self, strength=strength, least_strength=_WEAKEST * balance)

    def gradient(self, parameters: np.ndarray) -> np.ndarray:
        """In the term's own coefficients, from all the model's `parameters`."""
        own = parameters[self.positions]
        if self.root is not None:
            return self.strength * (self.root.T @ (self.root @ own))
        return self.strength * (self.matrix * own if self.matrix.ndim == 1 else self.matrix @ own)

    def value(self, parameters: np.ndarray) -> float:
        if self.root is not None:
            return self.strength * float(np.square(self.root @ parameters[self.positions]).sum()) / 2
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

    def smooths(self) -> "Penalty":
        """That of the splines and ridges alone."""
        return Penalty(tuple(term for term in self.terms if term.form))

    def started(self, guess: np.ndarray) -> "Penalty":
        """With first strengths for the smooths that are searched, from a `guess` at the information."""
        return Penalty(
            tuple(
                term.started(guess[np.ix_(term.positions, term.positions)]) if term.form and not term.is_fixed else term
                for term in self.terms
            )
        )

    def packed(self) -> tuple["Penalty", np.ndarray]:
        """This penalty for a model of its own coefficients alone, and where those are among all the parameters."""
        places = np.concatenate([term.positions for term in self.terms])
        ends = np.cumsum([len(term.positions) for term in self.terms]).tolist()
        pairs = zip(self.terms, ends, strict=True)
        terms = (replace(term, positions=np.arange(end - len(term.positions), end)) for term, end in pairs)
        return Penalty(tuple(terms)), places

    def term_df(self, covariance: np.ndarray) -> np.ndarray:
        """Gray's degrees of freedom of each term, given the inverse of the penalised Hessian."""
        packed, places = self.packed()
        strengths = np.array([term.strength for term in self.terms])
        model = _QuadraticModel(packed, np.zeros(len(places)), covariance[np.ix_(places, places)])
        return model.term_df(strengths, model.covariance)


class _QuadraticModel:
    """The fits of some smooths under other strengths, if the log-likelihood were quadratic about the present fit.

    The `penalty` is packed. Every other parameter is taken to follow at its own optimum.
    """

    def __init__(self, penalty: Penalty, parameters: np.ndarray, covariance: np.ndarray) -> None:
        self.terms = penalty.terms
        self.parameters = parameters
        self.covariance = covariance
        self.strengths = np.array([term.strength for term in self.terms])
        self._owner = np.repeat(np.arange(len(self.terms)), [len(term.positions) for term in self.terms])
        self._estimated = covariance.diagonal() > 0
        units = Penalty(tuple(replace(term, strength=1.0) for term in self.terms))
        self._matrix = units.added_to(np.zeros_like(covariance))
        self._counts = self._by_term(self._estimated)
        self._ranks = np.minimum([term.rank for term in self.terms], self._counts)

    def _by_term(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._owner, values)

    def _hessian(self, strengths: np.ndarray) -> np.ndarray:
        return self._matrix * strengths[self._owner]

    def fit(self, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameters and their covariance."""
        sd = np.sqrt(np.where(self._estimated, self.covariance.diagonal(), 1))
        change = self.covariance @ self._hessian(strengths - self.strengths) * (sd / sd[:, None])
        known = np.column_stack([self.parameters, self.covariance]) / sd[:, None]
        found = np.linalg.solve(np.eye(len(sd)) + change, known) * sd[:, None]
        return found[:, 0], found[:, 1:]

    def term_df(self, strengths: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        hessian = self._hessian(strengths)
        df = self._counts - self._by_term((covariance * hessian).sum(axis=1))
        for j in range(len(df) if len(df) > 1 else 0):  # the other terms' penalties take a little more
            own = np.flatnonzero((self._owner == j) & self._estimated)
            sd = np.sqrt(covariance.diagonal()[own])[:, None]
            across = np.where(self._owner == j, 0, covariance[own] / sd)
            df[j] -= np.linalg.lstsq(covariance[np.ix_(own, own)] / sd / sd.T, across @ hessian @ across.T)[0].trace()
        return df

    def moves(self, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The change in the log of each strength that the fit under `strengths` asks for, and the most to make."""
        parameters, covariance = self.fit(strengths)
        hessian = self._hessian(strengths)
        shrinkage = covariance @ hessian
        penalised_df = self._ranks - self._by_term(shrinkage.diagonal())
        gradient = hessian @ parameters
        # Each rule balances what a stronger penalty would gain against what it would cost.
        gain = penalised_df.copy()
        cost = self._by_term(parameters * gradient)
        by_aic = np.array([term.criterion == "aic" for term in self.terms])
        if by_aic.any():
            gain[by_aic] = self._by_term(shrinkage.diagonal() - (shrinkage * shrinkage.T).sum(axis=1))[by_aic]
            cost[by_aic] = self._by_term(covariance @ gradient * gradient)[by_aic]
        targets = np.array([term.df or np.nan for term in self.terms])
        by_df = ~np.isnan(targets)
        if by_df.any():
            free = self._counts - self._ranks
            gain[by_df] = (self.term_df(strengths, covariance) - free)[by_df]
            cost[by_df] = (targets - free)[by_df]
        tiny = np.finfo(float).eps
        moves = np.log(np.maximum(gain, tiny) / np.maximum(cost, tiny))
        straightening = (moves > 0) & ~by_df
        moves[straightening & (penalised_df < _STRAIGHT_DF)] = 0
        moves[(moves < 0) & (strengths <= [term.least_strength for term in self.terms])] = 0
        moves[[term.is_fixed for term in self.terms]] = 0
        # Near a straight line the penalised degrees of freedom are inversely proportional to the strength.
        room = np.where(straightening, np.clip(2 * penalised_df / _STRAIGHT_DF, 1, LONGEST_MOVE), LONGEST_MOVE)
        return moves, np.log(room)

    def best_moves(self) -> np.ndarray:
        """The changes in the log strengths after which no term asks for more."""
        secant = _Secant()
        total = np.zeros(len(self.terms))
        longest = math.log(_LONGEST_MODELLED_MOVE)
        for _ in range(_MODEL_STEPS if len(self.parameters) <= _MOST_MODELLED else 1):
            asked, room = self.moves(self.strengths * np.exp(total))
            if (np.abs(asked) < _MODEL_SETTLED).all() or np.abs(total).max() > longest:
                break
            total += secant.stretched(asked, room)
        return total


class _Secant:
    """Moves alone get to a fixed point slowly, so each is stretched by the secant method, from the one before it."""

    def __init__(self) -> None:
        self._last: tuple[np.ndarray, np.ndarray] | None = None  # the moves that were asked for, and those made

    def stretched(self, asked: np.ndarray, longest: float | np.ndarray) -> np.ndarray:
        stretch = np.ones(len(asked))
        if self._last is not None:
            last_asked, last_made = self._last
            closer = (last_asked - asked) * last_made > 0
            stretch[closer] = np.clip(last_made[closer] / (last_asked - asked)[closer], *_SECANT_LIMITS)
        made = np.clip(asked * stretch, -longest, longest)
        self._last = (asked, made)
        return made


class StrengthSearch:
    """Finds the strengths at which no term asks for a `move`, one fit at a time.

    The smooths' moves are those of a whole search on a quadratic model of the fit, so that few fits are needed.
    """

    def __init__(self) -> None:
        self._secant = _Secant()

    def next_penalty(self, penalty: Penalty, parameters: np.ndarray, covariance: np.ndarray) -> Penalty | None:
        """The penalty to try after a fit under `penalty`, or None if that is the one."""
        asked = np.array([0.0 if term.form else term.move(parameters, covariance) for term in penalty.terms])
        longest = np.full(len(asked), math.log(LONGEST_MOVE))
        smooths = penalty.smooths()
        if not all(term.is_fixed for term in smooths.terms):
            packed, places = smooths.packed()
            is_smooth = [bool(term.form) for term in penalty.terms]
            model = _QuadraticModel(packed, parameters[places], covariance[np.ix_(places, places)])
            asked[is_smooth] = model.best_moves()
            longest[is_smooth] = np.abs(asked[is_smooth]) + _LONGEST_STRETCH
        if (np.abs(asked) < _SETTLED).all():
            return None
        moves = zip(penalty.terms, self._secant.stretched(asked, longest), strict=True)
        return Penalty(tuple(replace(term, strength=term.strength * math.exp(move)) for term, move in moves))
