"""How clusters move the baselines of a multi-state fit together: see "Standard errors" in docs/methods/curves.md."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from survstat.models.cox.multistate.fit import MultiStateFit


def cluster_shares(fit: MultiStateFit) -> np.ndarray | None:
    """Parts x parts: what clusters add to the correlation matrix of the baselines, or None if they add nothing.

    It is the correlation of the clusters' martingale residuals, less the diagonal that independent rows would give.
    """
    cluster = fit._rows("standard errors").cluster
    if cluster is None or not fit.robust:
        return None
    shares = np.zeros(len(fit._parts))
    totals = np.zeros((len(fit._parts), len(cluster.levels)))
    for k, (part, block) in enumerate(zip(fit._parts, fit._structure.blocks, strict=True)):
        with part._problem("standard errors") as problem:
            at = problem.at(part._beta)
        shares[k] = 1 - 1 / (part._design_effect(problem.loss, at) or 1)
        if shares[k]:
            positions = np.concatenate([fit._members[each] for each in block.transitions])
            totals[k] = np.bincount(cluster.codes[positions], at.gradient, len(cluster.levels))
            totals[k] /= np.linalg.norm(totals[k])
    if not shares.any():
        return None
    estimate = totals @ totals.T
    np.fill_diagonal(estimate, shares)

    # By chance that may be no covariance matrix. Its negative eigenvalues are dropped, and its diagonal restored.
    values, vectors = np.linalg.eigh(estimate)
    root = vectors * np.sqrt(np.maximum(values, 0))
    root *= np.sqrt(np.divide(shares, (root**2).sum(axis=1), out=np.zeros(len(shares)), where=shares > 0))[:, None]
    return root @ root.T
