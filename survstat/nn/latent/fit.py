"""A fitted latent-variable model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from survstat._util.arguments import whole
from survstat._util.errors import InputError
from survstat.formula import Design
from survstat.nn.latent.columns import BINARY, REAL, column_kinds
from survstat.nn.latent.layers import DeepLatent
from survstat.nn.training.drawn import DrawnFit
from survstat.nn.training.fit import checked_build, module_at_load
from survstat.nn.training.layers import layer_sizes
from survstat.nn.training.runtime import as_array, as_input, torch_threads
from survstat.results.fit import Env


def checked_sizes(latent: Any, hidden: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if not (layers := layer_sizes(latent, "latent")):
        raise InputError("latent must have at least one layer")
    return layers, layer_sizes(hidden)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DeepLatentFit(DrawnFit):
    """What `deeplatent` returns. It predicts for any row that has at least one covariate."""

    kind: ClassVar[str] = "deeplatent"

    network: DeepLatent

    def _description(self) -> tuple[str, dict[str, str]]:
        kinds = np.array(self.network.columns.kinds)
        counts = {"numeric": kinds == REAL, "binary": kinds == BINARY, "categorical": kinds > BINARY}
        return "Deep latent-variable survival model", {
            "Covariates": ", ".join(f"{own.sum():,} {name}" for name, own in counts.items() if own.any()) or "none",
            "Latent layers": " under ".join(map(str, self.network.sizes["latent"])),
        }

    def embed(self, newdata: Any = None, *, env: Env = None) -> pd.DataFrame:
        """The mean of the latent layer next to the data, for each row of `newdata` or else each row used in the fit."""
        rows = self._rows_of(newdata, env)
        with torch_threads(1), torch.no_grad():
            means = as_array(self.network.encode(as_input(self._scaling(rows.x), self.network))[0])
        means = np.where(np.reshape(getattr(rows, "complete", True), (-1, 1)), means, np.nan)
        return pd.DataFrame(means, rows.index, [f"z{k + 1}" for k in range(means.shape[1])])

    @classmethod
    def _module(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design, network: Any) -> DeepLatent:
        module_at_load(network, False)
        sizes = values["sizes"]
        causes = len(arrays["head_locations"])
        latent, hidden = checked_sizes(sizes["latent"], sizes["hidden"])
        kinds = column_kinds(design, [whole("binary", j, least=0, most=len(design.names) - 1) for j in sizes["binary"]])
        module = checked_build(lambda: DeepLatent(kinds, latent, hidden, causes), arrays)
        assert isinstance(module, DeepLatent)
        return module
