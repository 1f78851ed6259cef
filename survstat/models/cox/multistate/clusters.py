"""How clusters move the baselines of a multi-state fit together: see "Standard errors" in docs/methods/curves.md."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from survstat.models.cox.multistate.fit import MultiStateFit


def cluster_correlation(fit: MultiStateFit) -> np.ndarray | None:
    """Parts x parts: the correlation of what clusters add to the baselines' errors. None unless they add to several.

    It is that of the clusters' martingale residuals, less the variance that independent rows would give.
    """
    cluster = fit._rows("standard errors").cluster
    if cluster is None or not fit.robust:
        return None
    raised = [k for k, part in enumerate(fit._parts) if part._baseline.design_effect > 1]
    if len(raised) < 2:
        return None
    totals = []
    for k in raised:
        part = fit._parts[k]
        positions = np.concatenate([fit._members[each] for each in fit._structure.blocks[k].transitions])
        with part._problem("standard errors") as problem:
            own = np.bincount(cluster.codes[positions], problem.at(part._beta).gradient, len(cluster.levels))
        totals.append(own / np.sqrt(own @ own * (1 - 1 / part._baseline.design_effect)))
    estimate = np.inner(totals, totals)
    np.fill_diagonal(estimate, 1)

    # By chance that may be no correlation matrix, and then its negative eigenvalues are dropped.
    values, vectors = np.linalg.eigh(estimate)
    root = vectors * np.sqrt(np.maximum(values, 0))
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    correlation = np.eye(len(fit._parts))
    correlation[np.ix_(raised, raised)] = root @ root.T
    return correlation
