"""A fitted latent-variable model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from survstat._util.arguments import whole
from survstat._util.errors import InputError
from survstat.data.rows import Rows
from survstat.data.types import Data
from survstat.nn.latent.columns import BINARY, REAL, column_kinds
from survstat.nn.latent.imputation import as_variables
from survstat.nn.latent.layers import DeepLatent
from survstat.nn.training.arguments import layer_sizes
from survstat.nn.training.drawn import DrawnFit, saved_cause_count
from survstat.nn.training.runtime import as_array, as_input, torch_threads
from survstat.nn.training.weight_arrays import saved_weights
from survstat.nn.training.weights import Weights, checked_build, module_at_load
from survstat.results.codecs import Json
from survstat.results.fit import Env
from survstat.results.saving import Reader, saved, stored


def checked_sizes(latent: object, hidden: object) -> tuple[tuple[int, ...], tuple[int, ...]]:
    layers = layer_sizes(latent, "latent")
    if not layers:
        raise InputError("latent must have at least one layer")
    return layers, layer_sizes(hidden)


def _read_sizes(raw: Any, file: Reader) -> dict[str, list[int]]:
    latent, hidden = checked_sizes(raw["latent"], raw["hidden"])
    binary = [whole("binary", j, least=0, most=file.sizes["columns"] - 1) for j in raw["binary"]]
    return {"latent": list(latent), "hidden": list(hidden), "binary": binary}


def _saved_network(file: Reader) -> DeepLatent:
    module_at_load(file, needed=False)
    sizes = file["_sizes"]
    causes = saved_cause_count(file)
    kinds = column_kinds(file.design, sizes["binary"])
    return checked_build(lambda: DeepLatent(kinds, sizes["latent"], sizes["hidden"], causes), saved_weights(file))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DeepLatentFit(DrawnFit):
    """What `deeplatent` returns. It predicts for any row that has at least one covariate.

    Attributes
    ----------
    network : torch.nn.Module
        The latent layers, the networks that infer them, and the fixed draws.

    See Also
    --------
    deeplatent : Fits one.
    NetworkFit : The learning curve.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.nn.deeplatent("Surv(time, status) ~ age + meal.cal", lung, latent=2, epochs=2)
    >>> fit.dist
    'weibull'
    >>> fit.predict({"age": [60, None], "meal.cal": [None, None]}, "risk").isna().tolist()
    [False, True]
    """

    kind: ClassVar[str] = "deeplatent"

    network: DeepLatent = field(metadata=saved(Weights(_saved_network)))

    def _description(self) -> tuple[str, dict[str, str]]:
        kinds = np.array(self.network.columns.kinds)
        counts = {"numeric": kinds == REAL, "binary": kinds == BINARY, "categorical": kinds > BINARY}
        return "Deep latent-variable survival model", {
            "Covariates": ", ".join(f"{own.sum():,} {name}" for name, own in counts.items() if own.any()) or "none",
            "Latent layers": " under ".join(map(str, self.network.sizes["latent"])),
        }

    def embed(self, newdata: Data | None = None, *, env: Env = None) -> pd.DataFrame:
        """Place each row in the latent layer next to the data.

        Parameters
        ----------
        newdata : DataFrame, optional
            The rows to predict for; by default, those used in the fit.
        env : mapping, optional
            Outside variables and functions that the formula names.

        Returns
        -------
        DataFrame
            The posterior means, with a column for each latent variable.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.nn.deeplatent("Surv(time, status) ~ age + meal.cal", lung, latent=2, epochs=2)
        >>> fit.embed(lung[:3]).columns.tolist()
        ['z1', 'z2']
        """
        rows = self._rows_of(newdata, env)
        means = np.where(rows.complete[:, None], as_array(self._latent_means(rows)), np.nan)
        return pd.DataFrame(means, rows.index, [f"z{k + 1}" for k in range(means.shape[1])])

    def impute(self, newdata: Data | None = None, *, env: Env = None) -> pd.DataFrame:
        """The covariates, with each missing value filled in from the row's known ones.

        A number gets its mean, and a category its most probable level. The outcome is not used, so these are best
        guesses for prediction, and are too certain to base standard errors on.

        Parameters
        ----------
        newdata : DataFrame, optional
            The rows to complete; by default, those used in the fit. One with no covariate at all stays missing.
        env : mapping, optional
            Outside variables and functions that the formula names.

        Returns
        -------
        DataFrame
            A column for each term that is a single variable. It has the name and the values of the data's own column,
            even within `factor()`, so `data.fillna(fit.impute(data))` completes the data. Any other expression, such
            as `log(x)`, is imputed as itself. Interactions, the factors in them, and splines are left out.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.nn.deeplatent("Surv(time, status) ~ factor(ph.ecog) + meal.cal", lung, latent=2, epochs=2)
        >>> lung.fillna(fit.impute(lung))[["ph.ecog", "meal.cal"]].isna().sum().tolist()
        [0, 0]
        """
        rows = self._rows_of(newdata, env)
        with torch_threads(1), torch.no_grad():
            scaled = as_array(self.network.columns.likeliest(self._latent_means(rows)))
        factor = self._scaling.factor
        guesses = self._scaling.centre + np.divide(scaled, factor, out=np.zeros(scaled.shape), where=factor != 0)
        gaps = np.isnan(rows.x) & rows.complete[:, None]
        return as_variables(self.design, np.where(gaps, guesses, rows.x), rows.index)

    def _latent_means(self, rows: Rows) -> torch.Tensor:
        with torch_threads(1), torch.no_grad():
            return self.network.encode(as_input(self._scaling(rows.x), self.network))[0]

    @stored(Json(_read_sizes))
    def _sizes(self) -> dict[str, list[int]]:
        return self.network.sizes
