"""The levels of a model's random terms, and the Hessian over them. See docs/methods/random-effects.md."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from survstat._util.errors import InputError
from survstat._util.grouping import is_nested
from survstat.linear.effects import RandomTerm
from survstat.linear.matrix import DesignMatrix
from survstat.optimize.bordered import BorderedFactor, eliminate

MOST_DENSE_LEVELS = 3000  # in the dense corner of the Hessian, which is factored at each step of the search
MOST_BORDER_CELLS = 30_000_000  # in its border, of which a few copies are held: 240 MB each
_MOST_EXACT_LEVELS = 64  # beyond which what a baseline takes from the levels' information is small, and slow to find
_MOST_BORDER_STRATA = 200  # whose constants go in the border. More share one, unless the groups are nested in them
_LEAST_PIVOT = 0.1  # of the prior's curvature. Only a likelihood that is not concave, far from its peak, gives less


@dataclass(frozen=True, eq=False, kw_only=True)
class Curvature:
    """A loss's second derivatives in its own parameters and in the random effects, without any penalty.

    Attributes
    ----------
    fixed, cross : ndarray
        Parameters x parameters, and levels x parameters.
    weights : ndarray
        The second derivative in each row's linear predictor, with any baseline held.
    product : callable, optional
        Multiplies a value for each row by the Hessian in the linear predictors, if that is not diag(weights).
    among : ndarray, optional
        Levels x levels, if the `Levels` are `exact`.
    diagonal : callable, optional
        Gives the exact diagonal of that, for R's approximation, or to correct ours in small strata.
    """

    fixed: np.ndarray
    cross: np.ndarray
    weights: np.ndarray
    product: Callable[[np.ndarray], np.ndarray] | None = None
    among: np.ndarray | None = None
    diagonal: Callable[[], np.ndarray] | None = None


class LevelInformation(NamedTuple):
    """The Hessian over the levels and then the constants, in the blocks of a `BorderedFactor`."""

    diagonal: np.ndarray
    nested: sparse.csr_array | None  # among the inner ones, unless that is diagonal
    edge: np.ndarray  # inner x outer
    corner: np.ndarray  # outer x outer
    absorbed: np.ndarray  # what the constants take from each level's diagonal


class Levels:
    """The groups of some random terms, end to end.

    Parameters
    ----------
    terms : sequence of RandomTerm
    codes : sequence of ndarray
        Each term's group in each row, from 0, with none unused.
    strata : ndarray, optional
        For a model whose baselines absorb a constant, each row's baseline.

    Attributes
    ----------
    matrix : DesignMatrix
        Rows x levels: the indicators.
    spans : list of slice
        Each term's levels.
    exact : bool
        Whether the Hessian over the levels is formed in full.
    """

    def __init__(self, terms: Sequence[RandomTerm], codes: Sequence[np.ndarray], strata: np.ndarray | None) -> None:
        self.terms = tuple(terms)
        self.codes = tuple(codes)
        self.sizes = [int(own.max()) + 1 for own in codes]
        stops = np.cumsum(self.sizes).tolist()
        self.spans = [slice(stop - size, stop) for size, stop in zip(self.sizes, stops, strict=True)]
        self.count = stops[-1]
        self.has_baseline = strata is not None
        self.exact = (self.count <= _MOST_EXACT_LEVELS and not self.as_in_r) or self.shown
        self._chain = self._nested_terms()
        self._absorbed = strata  # each row's constant, which stands in for what its baseline takes from the levels
        self._absorbed_in_chain = False
        self.stratified = strata is not None and bool(strata.any())
        if strata is not None and strata.max() >= _MOST_BORDER_STRATA and not self.exact:
            self._absorbed_in_chain = is_nested(self.codes[self._chain[-1]], strata)
            if not self._absorbed_in_chain:
                self._absorbed = np.zeros_like(strata)
        if self.shown or (self.exact and self.has_baseline):
            self._chain = []
            self._absorbed = None
        self._n_constants = 0 if self._absorbed is None else int(self._absorbed.max()) + 1

    @property
    def shown(self) -> bool:
        """Whether a term's effects are among the coefficients, and so need their whole covariance."""
        return any(term.sparse is False for term in self.terms)

    @cached_property
    def matrix(self) -> DesignMatrix:
        parts = [DesignMatrix.of_codes(codes, size) for codes, size in zip(self.codes, self.sizes, strict=True)]
        return DesignMatrix.beside(parts, len(self.codes[0]))

    @property
    def as_in_r(self) -> bool:
        """Whether this is R's sparse frailty, whose information R takes to be diagonal."""
        return len(self.terms) == 1 and self.terms[0].sparse is True

    def by_row(self, effects: np.ndarray) -> np.ndarray:
        """Each row's sum of `effects`, which have a value or a row for each level."""
        total = effects[self.spans[0]].take(self.codes[0], axis=0)
        for span, codes in zip(self.spans[1:], self.codes[1:], strict=True):
            total += effects[span].take(codes, axis=0)
        return total

    def by_level(self, values: np.ndarray) -> np.ndarray:
        """Each level's sum of its rows' `values`."""
        return np.concatenate([np.bincount(codes, values) for codes in self.codes])

    def products(
        self, matrix: DesignMatrix, product: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """X' H X and Z' H X, for the columns X of a `matrix`, the indicators Z, and the H of a `product`."""
        p = matrix.shape[1]
        own = np.empty((p, p))
        cross = np.empty((self.count, p))
        for j in range(p):
            column = product(matrix.column(j))
            own[j] = matrix.rmatvec(column)
            cross[:, j] = self.by_level(column)
        return (own + own.T) / 2, cross

    def _nested_terms(self) -> list[int]:
        """The term with the most levels, then the largest in which that is nested, and so on."""
        first, *others = np.argsort(np.negative(self.sizes), kind="stable").tolist()
        chain = [first]
        for k in others:
            if is_nested(self.codes[chain[-1]], self.codes[k]):
                chain.append(k)
        return chain

    def _positions(self, terms: Sequence[int]) -> np.ndarray:
        return np.concatenate([np.zeros(0, dtype=np.intp), *(np.r_[self.spans[k]] for k in terms)])

    @cached_property
    def _inner(self) -> np.ndarray:
        """The levels of the nested terms, then the constants if the strata are the outermost of those."""
        constants = self.count + np.arange(self._n_constants if self._absorbed_in_chain else 0)
        return np.concatenate([self._positions(self._chain), constants])

    @cached_property
    def _outer(self) -> np.ndarray:
        """The other levels and constants."""
        return np.setdiff1d(np.arange(self.count + self._n_constants), self._inner, assume_unique=True)

    @cached_property
    def _indicators(self) -> sparse.csr_array:
        """Rows x levels, and then the constants."""
        matrix = self.matrix
        if self._absorbed is not None:
            constants = DesignMatrix.of_codes(self._absorbed, self._n_constants)
            matrix = DesignMatrix.beside([matrix, constants], len(matrix))
        return matrix.to_sparse()

    def check_size(self, n_fixed: int) -> None:
        """Refuse levels whose Hessian would be too large, beside so many other parameters."""
        labels = " + ".join(term.label for term in self.terms)
        dense = int(np.count_nonzero(self._outer < self.count))
        if dense > MOST_DENSE_LEVELS:
            which = "with sparse = FALSE" if self.shown else "that are crossed with the largest"
            raise InputError(f"{labels}: terms {which} may have {MOST_DENSE_LEVELS:,} levels in all, not {dense:,}")
        if len(self._inner) * (n_fixed + dense) > MOST_BORDER_CELLS:
            raise InputError(
                f"{labels}: {len(self._inner):,} levels x {n_fixed + dense:,} coefficients and crossed levels is above "
                f"the limit of {MOST_BORDER_CELLS:,}. Remove a term, or give one fewer levels"
            )

    def information(self, curvature: Curvature) -> LevelInformation:
        """The Hessian over the levels and the constants, as far as `factor` uses it."""
        count = self.count
        if curvature.among is not None:
            among = curvature.among
            return LevelInformation(among.diagonal(), None, np.zeros((0, count)), among, np.zeros(count))
        if len(self._inner) == count == self.sizes[0] and self._n_constants <= 1:  # which needs no sparse matrices
            totals = self.by_level(curvature.weights)
            edge = np.repeat(totals[:, None], self._n_constants, axis=1)
            constants = edge.sum(axis=0)
            absorbed = edge**2 @ _reciprocals(constants)
            return LevelInformation(np.append(totals, constants), None, edge, np.diag(constants), absorbed)
        whole = sparse.csr_array(self._indicators.T @ (sparse.diags_array(curvature.weights) @ self._indicators))
        diagonal = whole.diagonal()
        rows = whole[self._inner]
        return LevelInformation(
            diagonal=diagonal,
            nested=rows[:, self._inner] if len(self._chain_sizes) > 1 else None,
            edge=rows[:, self._outer].toarray(),
            corner=whole[self._outer][:, self._outer].toarray(),
            absorbed=whole[:count, count:].power(2) @ _reciprocals(diagonal[count:]),
        )

    @property
    def _chain_sizes(self) -> list[int]:
        sizes = [self.sizes[k] for k in self._chain]
        return [*sizes, self._n_constants] if self._absorbed_in_chain else sizes

    def factor(
        self, information: LevelInformation, cross: np.ndarray, fixed: np.ndarray, prior: np.ndarray, free: np.ndarray
    ) -> BorderedFactor:
        """That of the Hessian in the model's own parameters, which are `free` or held at 0, and then the effects.

        `fixed` includes its penalty, and `prior` is the curvature of the effects'.
        """
        p = len(fixed)
        inner = self._inner
        outer = self._outer
        prior = np.append(prior, np.zeros(self._n_constants))
        cross = np.vstack([cross, np.zeros((self._n_constants, p))])
        diagonal = information.diagonal + prior
        basis = None
        pivots = diagonal[inner]
        if information.nested is not None:
            basis, pivots = eliminate(information.nested + sparse.diags_array(prior[inner]), self._chain_sizes)
        pivots = np.maximum(pivots, _LEAST_PIVOT * prior[inner])
        pivots[pivots <= 0] = 1  # the constant of a stratum with no events, which is tied to nothing
        return BorderedFactor(
            inner=p + inner,
            border=np.append(np.arange(p), p + outer),
            basis=basis,
            pivots=pivots,
            cross=np.hstack([cross[inner], information.edge]),
            corner=np.block([[fixed, cross[outer].T], [cross[outer], information.corner + np.diag(prior[outer])]]),
            free=np.append(free, diagonal[outer] > 0),
            size=p + self.count,
        )

    def diagonal_shares(self, curvature: Curvature, information: LevelInformation) -> tuple[np.ndarray, np.ndarray]:
        """The share of each level's `information` that the constants leave, and the share of that which is true."""
        left = np.ones(self.count)
        true = np.ones(self.count)
        if curvature.diagonal is not None and self.stratified and not self.exact:
            exact = curvature.diagonal()
            whole = information.diagonal[: self.count]
            assumed = whole - information.absorbed
            np.divide(assumed, whole, out=left, where=assumed > exact)
            np.divide(exact, assumed, out=true, where=assumed > exact)
        return left, true

    def log_determinant(self, factor: BorderedFactor, information: LevelInformation, n_fixed: int) -> float:
        """That of the penalised Hessian over the levels alone, from a `factor` of this `information`."""
        constants = information.diagonal[self.count :]
        used = n_fixed + np.flatnonzero(factor.schur.diagonal()[n_fixed:] > 0)
        border = np.linalg.slogdet(factor.schur[np.ix_(used, used)])[1]
        return float(np.log(factor.pivots).sum() + border - np.log(constants[constants > 0]).sum())

    def diagonal_factor(
        self, diagonal: np.ndarray, cross: np.ndarray, fixed: np.ndarray, free: np.ndarray
    ) -> BorderedFactor:
        """As `factor`, taking the Hessian over the levels to be this `diagonal`, with the prior's."""
        p = len(fixed)
        inner = p + np.arange(self.count)
        return BorderedFactor(inner, np.arange(p), None, diagonal, cross, fixed, free, p + self.count)

    def row_variances(self, factor: BorderedFactor, level_variances: np.ndarray) -> np.ndarray:
        """The variance of each row's sum of effects, given the model's own parameters.

        Nested terms vary together. Each other term adds its `level_variances`.
        """
        if factor.basis is None:
            return self.by_row(level_variances)
        crossed = level_variances.copy()
        crossed[self._inner] = 0
        finest = self.codes[self._chain[0]]
        examples = np.empty(self.sizes[self._chain[0]], dtype=np.intp)
        examples[finest] = np.arange(len(finest))
        paths = self._indicators[examples][:, self._inner] @ factor.basis
        return self.by_row(crossed) + (paths.power(2) @ (1 / factor.pivots))[finest]


def _reciprocals(values: np.ndarray) -> np.ndarray:
    """One over each of the `values`, or 0 where that is not positive."""
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)
