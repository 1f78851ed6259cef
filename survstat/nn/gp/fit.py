"""A fitted deep Gaussian process."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch

from survstat._util.arguments import whole
from survstat.curves import SurvivalCurves
from survstat.formula import Design
from survstat.learners.heads.draws import DrawsHead
from survstat.nn.gp.layers import DeepGP
from survstat.nn.training.drawn import DrawnFit
from survstat.nn.training.fit import checked_build, module_at_load
from survstat.nn.training.runtime import as_array, as_input, torch_threads
from survstat.results.rows import Rows


def checked_sizes(latent: Any, inducing: Any) -> tuple[int, int]:
    return whole("latent", latent, least=1, most=32), whole("inducing", inducing, least=1, most=1000)


def _posterior(network: DeepGP, head: DrawsHead, x: np.ndarray, positions: np.ndarray) -> np.ndarray:
    missing = np.isnan(x[positions]).any(axis=1)
    with torch_threads(1), torch.no_grad():
        scores = as_array(network(as_input(np.nan_to_num(x[positions]), network), bands=True)).T
    return head.parameters(np.where(missing, np.nan, scores))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DeepGPFit(DrawnFit):
    """What `deepgp` returns. Its curves are posterior means, and have `bands`, `incidence_bands` and `std_err`."""

    kind: ClassVar[str] = "deepgp"

    network: DeepGP

    @property
    def _format_version(self) -> int:
        return 3 if self.network.spread_varies else 1

    def _description(self) -> tuple[str, dict[str, str]]:
        layers = "2, joined by {latent} latent variables; {inducing} inducing points in each"
        return "Deep multi-task Gaussian process", {"Layers": layers.format(**self.network.sizes)}

    def _curves_from(self, scores: np.ndarray, rows: Rows) -> SurvivalCurves:
        posterior = partial(_posterior, self.network, self._head, self._scaling(rows.x))
        return self._head.curves(scores, rows.index, posterior=posterior)

    @classmethod
    def _module(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design, network: Any) -> DeepGP:
        module_at_load(network, False)
        latent, points = checked_sizes(**values["sizes"])
        causes = len(arrays["head_locations"])
        if max(np.abs(array).max(initial=0) for name, array in arrays.items() if ".log_" in name) > 100:
            raise ValueError("its kernels are not valid")
        spread_varies = len(arrays["network.second.mixing"]) > causes
        module = checked_build(lambda: DeepGP(len(design.names), latent, causes, points, spread_varies), arrays)
        assert isinstance(module, DeepGP)
        return module
