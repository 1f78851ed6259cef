"""Shapley values of games, from the shap library. See docs/methods/shapley.md."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from survstat._util.extras import require

# Several games with the same players: from a mask of coalitions x players to the payoffs, coalitions x games.
Payoffs = Callable[[np.ndarray], np.ndarray]

_GLOBAL_STATE = threading.RLock()


@cache
def import_shap() -> Any:
    """The shap module, without the warnings of its own use of other libraries, which no user can act on."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", PendingDeprecationWarning)
        return require("shap", "explain")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """A block in which NumPy's global generator, which shap draws from, starts at `seed`. It is put back afterwards."""
    with _GLOBAL_STATE:
        state = np.random.get_state()  # noqa: NPY002
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            np.random.set_state(state)  # noqa: NPY002


def from_every_coalition(payoffs: Payoffs, n_players: int) -> np.ndarray:
    """Players x games: the exact values. Unlike shap's other exact explainer, this one has nothing to compile."""
    explainer = import_shap().KernelExplainer(lambda masks: payoffs(masks > 0), np.zeros((1, n_players)))
    values = explainer.shap_values(np.ones(n_players), nsamples=2**n_players, l1_reg=False, silent=True)
    return np.reshape(values, (n_players, -1))


def from_permutations(payoffs: Payoffs, n_players: int, count: int, seed: int) -> np.ndarray:
    """Players x games: unbiased estimates, from `count` random orders of the players and their opposites."""
    with seeded(seed):
        explainer = import_shap().PermutationExplainer(payoffs, lambda mask, _: mask[None], seed=seed)
        evaluations = count * permutation_cost(n_players)
        found = explainer(np.ones((1, n_players)), max_evals=evaluations, batch_size=evaluations, silent=True)
    return np.reshape(found.values, (n_players, -1))


def permutation_cost(n_players: int) -> int:
    """The coalitions that one order and its opposite pass through."""
    return 2 * n_players + 1
