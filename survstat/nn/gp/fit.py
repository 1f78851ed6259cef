"""A fitted deep Gaussian process."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np
import torch

from survstat._util.arguments import whole
from survstat.curves import SurvivalCurves
from survstat.data.rows import Rows
from survstat.learners.heads.draws import DrawsHead
from survstat.nn.gp.layers import DeepGP
from survstat.nn.training.drawn import DrawnFit, saved_cause_count
from survstat.nn.training.runtime import as_array, as_input, torch_threads
from survstat.nn.training.weight_arrays import saved_weights
from survstat.nn.training.weights import Weights, checked_build, module_at_load
from survstat.results.codecs import Json
from survstat.results.saving import Reader, require, saved, stored

_MOST_LOG = 100  # in a saved file: the square of a larger parameter's exponential is of no use, and may overflow


def checked_sizes(latent: object, inducing: object) -> dict[str, int]:
    return {
        "latent": whole("latent", latent, least=1, most=32),
        "inducing": whole("inducing", inducing, least=1, most=1000),
    }


def _saved_network(file: Reader) -> DeepGP:
    module_at_load(file, needed=False)
    sizes = file["_sizes"]
    causes = saved_cause_count(file)
    weights = saved_weights(file)
    logs = [array for name, array in weights.items() if name.rpartition(".")[2].startswith("log_")]
    require(all(np.abs(array).max(initial=0) <= _MOST_LOG for array in logs), "its kernels are not valid")
    scale_varies = len(weights["second.mixing"]) > causes
    inputs = file.sizes["columns"]
    return checked_build(lambda: DeepGP(inputs, sizes["latent"], causes, sizes["inducing"], scale_varies), weights)


def _posterior(network: DeepGP, head: DrawsHead, x: np.ndarray, positions: np.ndarray) -> np.ndarray:
    missing = np.isnan(x[positions]).any(axis=1)
    with torch_threads(1), torch.no_grad():
        scores = as_array(network(as_input(np.nan_to_num(x[positions]), network), bands=True)).T
    return head.parameters(np.where(missing, np.nan, scores))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DeepGPFit(DrawnFit):
    """What `deepgp` returns. Its curves are posterior means, and have `bands`, `incidence_bands` and `std_err`.

    Attributes
    ----------
    network : torch.nn.Module
        The two layers, with their variational posteriors and the fixed draws.

    See Also
    --------
    deepgp : Fits one.
    NetworkFit : The learning curve.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.nn.deepgp("Surv(time, status) ~ karno", veteran, "weibull", epochs=2)
    >>> fit.dist
    'weibull'
    >>> fit.curves(veteran[:3]).std_err([30, 90]).shape
    (3, 2)
    """

    kind: ClassVar[str] = "deepgp"

    network: DeepGP = field(metadata=saved(Weights(_saved_network)))

    @property
    def _format_version(self) -> int:
        return max(super()._format_version, 3 if self.network.scale_varies else 1)

    def _description(self) -> tuple[str, dict[str, str]]:
        layers = "2, joined by {latent} latent variables; {inducing} inducing points in each"
        return "Deep multi-task Gaussian process", {"Layers": layers.format(**self.network.sizes)}

    def _curves_from(self, scores: np.ndarray, rows: Rows) -> SurvivalCurves:
        posterior = partial(_posterior, self.network, self._head, self._scaling(rows.x))
        return self._head.curves(scores, rows.index, posterior=posterior)

    @stored(Json(lambda raw, file: checked_sizes(**raw)))
    def _sizes(self) -> dict[str, int]:
        return self.network.sizes
