"""The result of `survnet`."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.errors import InputError, ModelFileError
from survstat._util.report import Summary
from survstat.formula import Design
from survstat.learners import heads
from survstat.learners.fit import ScoredFit
from survstat.learners.heads.mixture import log_cured
from survstat.nn.net.features import Features, Link
from survstat.nn.net.scorer import Architecture, Scorer
from survstat.nn.training.fit import NetworkFit, checked_build, module_at_load
from survstat.nn.training.runtime import by_block
from survstat.results.fit import Env

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def scores_of(scorer: Scorer, features: Features, link: Link, x: np.ndarray) -> np.ndarray:
    """Scores x rows, without the offset."""
    scores = np.empty((len(link.start), len(x)))

    def fill(rows: slice) -> None:
        scores[:, rows] = link(*scorer.mean(features(x[rows])))

    if len(x):
        by_block(fill, len(x), scorer.block, 1 if scorer.trunks else None)  # a user's module may not allow threads
    return scores


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurvnetFit(NetworkFit, ScoredFit):
    """A neural network for censored times.

    Attributes:
        loss: Its name.
        network: The trained layers. `network.trunks[0]` is the trained copy of a module of your own.
    """

    kind: ClassVar[str] = "survnet"

    loss: str
    network: Scorer
    _architecture: Architecture
    _features: Features
    _link: Link

    def _raw_scores(self, x: np.ndarray) -> np.ndarray:
        return scores_of(self.network, self._features, self._link, x)

    @property
    def breaks(self) -> np.ndarray:
        """The times at which its pieces or bins meet. It is empty if the loss has none."""
        return np.zeros(0) if (breaks := self._head.breaks) is None else breaks

    def parameters(self, newdata: Any = None, *, env: Env = None) -> pd.DataFrame:
        """Each row's parameters of its family, named as in `survreg`, or its log hazard in each piece."""
        head = self._head
        rows = self._rows_of(newdata, env)
        if not isinstance(head, heads.ParametricHead):
            raise InputError(f"loss={self.loss!r} has no parametric family")
        if isinstance(head, heads.PiecewiseHead):
            pieces = pd.IntervalIndex.from_breaks([0, *self.breaks, np.inf])
            return pd.DataFrame(self._scores(rows).T, rows.index, pieces)
        return pd.DataFrame(head.parameters(self._scores(rows)).T, rows.index, list(head.entry.names))

    def cured(self, newdata: Any = None, *, env: Env = None) -> pd.Series:
        """Each row's chance of never having the event, in a mixture."""
        if not isinstance(self._head, heads.MixtureHead):
            raise InputError(f"only loss='mixture' has a cured fraction, not {self.loss!r}")
        rows = self._rows_of(newdata, env)
        return pd.Series(np.exp(log_cured(self._scores(rows))), rows.index, name="cured")

    def summary(self) -> Summary:
        head = self._head
        ramps = self._features.ramps.shape[1]
        title = head.entry.title if isinstance(head, heads.ParametricHead) else heads.Network.table[self.loss].title
        weights = sum(weight.numel() for weight in self.network.parameters())
        columns = self._features.width - ramps
        facts = self._facts() | ({"Causes": ", ".join(self.causes)} if self.causes else {})
        facts["Inputs"] = f"{columns:,} column{'s' * (columns != 1)}" + f" and {ramps:,} ramps" * bool(ramps)
        facts["Network"] = f"{self._architecture.describe()}; {weights:,} weights"
        if len(breaks := self.breaks):
            shown = ", ".join(f"{time:.4g}" for time in breaks) if len(breaks) <= 12 else None
            facts["Breaks"] = shown or f"{len(breaks):,}, from {breaks[0]:.4g} to {breaks[-1]:.4g}"
        facts |= self._training_facts()
        if not np.isnan(self.concordance.c):
            facts["Concordance"] = f"{self.concordance.c:.3f} on the training rows"
        table, notes = self._importance_parts()
        return Summary(f"Neural network: {title}", facts, [table], notes, importance=self.importance)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the learning curve."""
        return self.plot_history(ax)

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        more, weights = self._network_state()
        values |= more | {"loss": self.loss, "architecture": asdict(self._architecture)}
        return values, arrays | weights | self._features.arrays() | self._link.arrays()

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        own = super()._restore(values, arrays, design)
        use = heads.Network.named(values["loss"])
        head = own["_head"]
        shape = Architecture(**values["architecture"])
        link = Link.restore(arrays, head.size)
        if type(head) is not use.head:
            raise ValueError("its loss does not match its curves")
        if shape.bins and (shape.bins != head.runs.shape[1] or link.basis.shape[1] % shape.bins):
            raise ValueError("its network does not match its bins")
        features = Features.restore(arrays, len(design.names))
        return own | {"loss": use.name, "_architecture": shape, "_features": features, "_link": link}

    @classmethod
    def _module(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design, network: Any) -> Scorer:
        shape = Architecture(**values["architecture"])
        size, outputs = arrays["link_basis"].shape
        trunk = module_at_load(network, shape.own)
        inputs = len(design.names) + arrays["ramps"].shape[1]
        if trunk is None:
            return checked_build(lambda: Scorer(shape, inputs, outputs, size), arrays).double()  # type: ignore[return-value]
        try:
            return Scorer(shape, inputs, outputs, size, trunk)
        except InputError as error:
            raise ModelFileError(str(error)) from error
