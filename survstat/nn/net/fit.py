"""The result of `survnet`."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util import extras
from survstat._util.errors import InputError
from survstat._util.report import Summary
from survstat.data.types import Data
from survstat.learners import heads
from survstat.learners.fit import ScoredFit
from survstat.learners.heads.mixture import log_cured
from survstat.nn.net.architecture import DenseArchitecture
from survstat.nn.net.features import InputFeatures, OutputLink
from survstat.nn.net.trained import DenseNetwork, TrainedNetwork
from survstat.nn.training.fit import NetworkFit
from survstat.nn.training.weight_arrays import require_shapes, save_weights, saved_weights
from survstat.nn.training.wording import counted
from survstat.results.codecs import Json, Part, Text
from survstat.results.fit import Env
from survstat.results.lazy import Transient
from survstat.results.saving import Codec, Reader, Writer, require, saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.nn.net.scorer import Scorer

_MOST_BREAKS_SHOWN = 12  # which fill a line of a summary


class _SavedNetwork(Codec):
    def write(self, file: Writer, key: str, value: TrainedNetwork) -> None:
        save_weights(file, value.weights)

    def read(self, file: Reader, key: str) -> TrainedNetwork:
        shape = file["_architecture"]
        head = file["_head"]
        scores, outputs = file["_link"].basis.shape
        require(type(head) is heads.NetworkLossSpec.named(file["loss"]).head, "its loss does not match its curves")
        require(scores == head.size, "its outputs do not match its loss")
        if shape.bins:
            fits_bins = shape.bins == head.runs.shape[1] and outputs % shape.bins == 0
            require(fits_bins, "its network does not match its bins")
        inputs = file["_features"].width
        if shape.own or file.network.module is not None:
            extras.require("torch", "a network with your own module")
            from survstat.nn.net.scorer import read_own_network

            return read_own_network(file, shape, inputs, outputs, scores)
        layers = shape.layers(shape.width(inputs), outputs)
        weights = saved_weights(file)
        require_shapes(DenseNetwork.shapes(shape.ensemble, layers, scores), weights)
        return DenseNetwork(shape, layers, {name: array.astype(float) for name, array in weights.items()})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurvnetFit(NetworkFit, ScoredFit):
    """What `survnet` returns: a neural network for censored times.

    Attributes
    ----------
    loss : str
        Its name.

    See Also
    --------
    survnet : Fits one.
    NetworkFit : The learning curve.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survnet("Surv(time, status) ~ karno", veteran, breaks=[30, 90, 365], hidden=4, epochs=2)
    >>> fit.loss, fit.breaks.tolist()
    ('logistic', [30.0, 90.0, 365.0])
    """

    kind: ClassVar[str] = "survnet"

    loss: str = field(metadata=saved(Text(lambda file: heads.NetworkLossSpec.table)))
    _network: TrainedNetwork = field(metadata=saved(_SavedNetwork()))
    _architecture: DenseArchitecture = field(metadata=saved(Json(lambda raw, file: DenseArchitecture(**raw), asdict)))
    _features: InputFeatures = field(metadata=saved(Part(InputFeatures)))
    _link: OutputLink = field(metadata=saved(Part(OutputLink, prefix="link_")))

    def _raw_scores(self, x: np.ndarray) -> np.ndarray:
        return self._network.scores(self._features, self._link, x)

    @Transient
    def network(self) -> Scorer:
        """The trained layers, as a PyTorch module. `network.trunks[0]` is the trained copy of a module of your own."""
        extras.require("torch", "fit.network")
        from survstat.nn.net.scorer import module_of

        scores, outputs = self._link.basis.shape
        return module_of(self._network, self._features.width, outputs, scores)

    @property
    def breaks(self) -> np.ndarray:
        """The times at which its pieces or bins meet. It is empty if the loss has none."""
        breaks = self._head.breaks
        return np.zeros(0) if breaks is None else breaks

    def parameters(self, newdata: Data | None = None, *, env: Env = None) -> pd.DataFrame:
        """Give each row's parameters of its family, or its log hazard in each piece.

        Parameters
        ----------
        newdata : DataFrame, optional
            The rows to predict for; by default, those used in the fit.
        env : mapping, optional
            Outside variables and functions that the formula names.

        Returns
        -------
        DataFrame
            It has a column for each parameter, named as in `survreg`, or for each piece.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survnet("Surv(time, status) ~ karno", veteran, "weibull", hidden=4, epochs=2)
        >>> fit.parameters(veteran[:3]).shape
        (3, 2)
        """
        head = self._head
        rows = self._rows_of(newdata, env)
        if not isinstance(head, heads.ParametricHead):
            raise InputError(f"loss={self.loss!r} has no parametric family")
        if isinstance(head, heads.PiecewiseHead):
            pieces = pd.IntervalIndex.from_breaks([0, *self.breaks, np.inf])
            return pd.DataFrame(self._scores(rows).T, rows.index, pieces)
        return pd.DataFrame(head.parameters(self._scores(rows)).T, rows.index, list(head.entry.names))

    def cured(self, newdata: Data | None = None, *, env: Env = None) -> pd.Series:
        """Give each row's chance of never having the event, with `loss="mixture"`.

        Parameters
        ----------
        newdata : DataFrame, optional
            The rows to predict for; by default, those used in the fit.
        env : mapping, optional
            Outside variables and functions that the formula names.

        Returns
        -------
        Series

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survnet("Surv(time, status) ~ karno", veteran, "mixture", hidden=4, epochs=2)
        >>> bool(fit.cured(veteran[:3]).max() < 0.2)
        True
        """
        if not isinstance(self._head, heads.MixtureHead):
            raise InputError(f"only loss='mixture' has a cured fraction, not {self.loss!r}")
        rows = self._rows_of(newdata, env)
        return pd.Series(np.exp(log_cured(self._scores(rows))), rows.index, name="cured")

    def summary(self) -> Summary:
        """Describe the network, its training, and the importance of each term.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survnet("Surv(time, status) ~ karno", veteran, "weibull", hidden=4, epochs=2)
        >>> str(fit.summary()).splitlines()[0]
        'Neural network: Weibull'
        """
        head = self._head
        if isinstance(head, heads.ParametricHead):
            title = head.entry.title
        else:
            title = heads.NetworkLossSpec.named(self.loss).title
        ramps = self._features.ramps.shape[1]
        facts = self._facts()
        if self.causes:
            facts["Causes"] = ", ".join(self.causes)
        facts["Inputs"] = counted(self._features.width - ramps, "column")
        if ramps:
            facts["Inputs"] += f" and {ramps:,} ramps"
        facts["Network"] = f"{self._architecture.describe()}; {self._network.size:,} weights"
        breaks = self.breaks
        if len(breaks) > _MOST_BREAKS_SHOWN:
            facts["Breaks"] = f"{len(breaks):,}, from {breaks[0]:.4g} to {breaks[-1]:.4g}"
        elif len(breaks):
            facts["Breaks"] = ", ".join(f"{time:.4g}" for time in breaks)
        facts |= self._training_facts()
        if not np.isnan(self.concordance.c):
            facts["Concordance"] = f"{self.concordance.c:.3f} on the training rows"
        table, notes = self._importance_parts()
        return Summary(f"Neural network: {title}", facts, [table], notes, importance=self.importance)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the learning curve.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survnet("Surv(time, status) ~ karno", veteran, hidden=4, epochs=2)
        >>> ax = fit.plot()
        """
        return self.plot_history(ax)
