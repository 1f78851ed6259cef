"""The result of `survnet`."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.errors import InputError, ModelFileError
from survstat._util.report import Summary
from survstat.data.types import Data
from survstat.learners import heads
from survstat.learners.fit import ScoredFit
from survstat.learners.heads.mixture import log_cured
from survstat.nn.net.features import InputFeatures, OutputLink
from survstat.nn.net.scorer import DenseArchitecture, Scorer
from survstat.nn.training.fit import NetworkFit
from survstat.nn.training.runtime import by_block
from survstat.nn.training.weights import Weights, checked_build, module_at_load, saved_weights
from survstat.nn.training.wording import counted
from survstat.results.codecs import Json, Part, Text
from survstat.results.fit import Env
from survstat.results.saving import Reader, require, saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BREAKS_SHOWN = 12  # which fill a line of a summary


def scores_of(scorer: Scorer, features: InputFeatures, link: OutputLink, x: np.ndarray) -> np.ndarray:
    """Scores x rows, without the offset."""
    scores = np.empty((len(link.start), len(x)))

    def fill(rows: slice) -> None:
        scores[:, rows] = link(*scorer.mean(features(x[rows])))

    if len(x):
        by_block(fill, len(x), scorer.block, 1 if scorer.trunks else None)  # a user's module may not allow threads
    return scores


def _saved_network(file: Reader) -> Scorer:
    shape = file["_architecture"]
    head = file["_head"]
    scores, outputs = file["_link"].basis.shape
    require(type(head) is heads.NetworkLossSpec.named(file["loss"]).head, "its loss does not match its curves")
    require(scores == head.size, "its outputs do not match its loss")
    if shape.bins:
        require(shape.bins == head.runs.shape[1] and outputs % shape.bins == 0, "its network does not match its bins")
    inputs = file["_features"].width
    trunk = module_at_load(file, shape.own)
    if trunk is None:
        return checked_build(lambda: Scorer(shape, inputs, outputs, scores), saved_weights(file)).double()
    try:
        return Scorer(shape, inputs, outputs, scores, trunk)
    except InputError as error:
        raise ModelFileError(str(error)) from error


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurvnetFit(NetworkFit, ScoredFit):
    """What `survnet` returns: a neural network for censored times.

    Attributes
    ----------
    loss : str
        Its name.
    network : torch.nn.Module
        The trained layers. `network.trunks[0]` is the trained copy of a module of your own.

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
    network: Scorer = field(metadata=saved(Weights(_saved_network)))
    _architecture: DenseArchitecture = field(metadata=saved(Json(lambda raw, file: DenseArchitecture(**raw), asdict)))
    _features: InputFeatures = field(metadata=saved(Part(InputFeatures)))
    _link: OutputLink = field(metadata=saved(Part(OutputLink, prefix="link_")))

    def _raw_scores(self, x: np.ndarray) -> np.ndarray:
        return scores_of(self.network, self._features, self._link, x)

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
        weights = sum(weight.numel() for weight in self.network.parameters())
        facts = self._facts()
        if self.causes:
            facts["Causes"] = ", ".join(self.causes)
        facts["Inputs"] = counted(self._features.width - ramps, "column")
        if ramps:
            facts["Inputs"] += f" and {ramps:,} ramps"
        facts["Network"] = f"{self._architecture.describe()}; {weights:,} weights"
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
