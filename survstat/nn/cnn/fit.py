"""A fitted image model."""

from __future__ import annotations

import copy
import math
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from survstat._util.arguments import whole
from survstat._util.errors import InputError
from survstat._util.report import Summary, listing
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.data.table import Table, collected
from survstat.data.types import Data
from survstat.formula.syntax import walk
from survstat.learners.heads import CoxHead
from survstat.learners.stand_ins import read_leniently
from survstat.nn.cnn.network import Average, Fusion, ImageArchitecture, patch_risks
from survstat.nn.cnn.patches import PatchSampler, even_places, pool
from survstat.nn.cnn.regions import ImageReader, Regions, check_reader
from survstat.nn.training.prescored import PrescoredFit
from survstat.nn.training.weight_arrays import saved_weights
from survstat.nn.training.weights import Weights, checked_build, module_at_load
from survstat.nn.training.wording import counted
from survstat.results.codecs import Flag, Json, Number, Part, Text, Whole
from survstat.results.fit import Env, Fit
from survstat.results.saving import Reader, require, saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Along a side of a risk map, and of the picture under it
_MAP_CELLS = 24
_MAP_PIXELS = 1024

_MOST_TERMS_SHOWN = 12  # in a summary
_MOST_FEATURES = 2**31  # that a saved file may claim


def _saved_network(file: Reader) -> Average:
    sizes = file["_sizes"]
    features = file["_features"]
    channels = file["_sampler"].shape[0]
    own = module_at_load(file, needed=sizes.blocks is None)
    require(own is not None or features == sizes.blocks[-1][-1], "its features do not match its backbone")

    def build() -> Average:
        members = []
        for _ in range(sizes.average):
            backbone = sizes.convolutions(channels) if own is None else torch.nn.Identity()
            members.append(Fusion(backbone, sizes.dense(features + file.sizes["columns"])))
        return Average(members)

    if own is None:
        return checked_build(build, saved_weights(file))
    # The names run as "members.0.backbone.…". Only the dense layers' sizes come from the file, and need the trial.
    dense = {name: array for name, array in saved_weights(file).items() if name.split(".")[2:3] != ["backbone"]}
    module = checked_build(build, dense)
    for member in module.members:
        member.backbone = copy.deepcopy(own).cpu().float()
    return module


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImageFit(PrescoredFit):
    """What `survcnn` returns.

    New data holds images in the same column. Each row gets its patient's prediction, and metrics count a patient once.

    Attributes
    ----------
    n_regions : int
        The regions in the training data; `n` counts the patients.
    slope : float
        The factor on the network's output that calibrates the patients' pooled risks.
    validation_concordance : float or None
        Harrell's C on the patients who were held out to stop the training, if any were.

    See Also
    --------
    survcnn : Fits one.
    NetworkFit : The learning curve.

    Examples
    --------
    >>> import survstat as ss
    >>> slides = ss.nn.simulate_slides(20, side=8)
    >>> fit = ss.nn.survcnn("Surv(time, status) ~ marker", slides, images="regions", backbone=[4], epochs=2)
    >>> fit.n, fit.patch, fit.variables
    (20, (8, 8), ['regions', 'marker'])
    """

    kind: ClassVar[str] = "survcnn"

    network: torch.nn.Module = field(metadata=saved(Weights(_saved_network)))
    n_regions: int = field(metadata=saved(Whole(least=1)))
    slope: float = field(metadata=saved(Number(least=0)))
    _column: str = field(metadata=saved(Text(), "images"))
    _sizes: ImageArchitecture = field(metadata=saved(Json(lambda raw, file: ImageArchitecture(**raw), asdict)))
    _features: int = field(metadata=saved(Whole(least=1, most=_MOST_FEATURES)))
    _sampler: PatchSampler = field(metadata=saved(Part(PatchSampler)))
    _needs_reader: bool = field(metadata=saved(Flag()))
    _read: ImageReader | None = None
    _threads: int = 1

    @property
    def patch(self) -> tuple[int, int]:
        """The height and width of a patch."""
        return self._sampler.size

    @property
    def variables(self) -> list[str]:
        """The columns that new data must have."""
        return list(dict.fromkeys([self._column, *self.design.variables, *self._tying_columns()]))

    def _tying_columns(self) -> list[str]:
        nodes = self.design.expanded.specials.get("cluster", ())
        return [part.value for node in nodes for part in walk(node) if part.kind == "name"]

    def with_reader(self, read: ImageReader | None) -> Self:
        """Give the model another function to read its images, as a loaded one may need.

        Parameters
        ----------
        read : callable or None
            As for `survcnn`. With None, arrays and paths are taken as they are.

        Returns
        -------
        ImageFit
            A copy, with the same weights.

        Examples
        --------
        >>> import survstat as ss
        >>> slides = ss.nn.simulate_slides(20, side=8)
        >>> fit = ss.nn.survcnn("Surv(time, status) ~ marker", slides, images="regions", backbone=[4], epochs=2)
        >>> by_number = fit.with_reader(lambda k: slides["regions"][k][0])
        >>> len(by_number.predict({"regions": [0, 1], "marker": [0, 1]}, "risk"))
        2
        """
        other = replace(self, _read=check_reader(read), _needs_reader=read is not None)
        Fit.concordance.give(other, self.concordance)
        return other

    def _regions(self, newdata: Data, env: Env) -> tuple[Rows, Regions, np.ndarray, np.ndarray]:
        """The rows; the regions that can be scored; each row's patient, or -1; and the regions' covariates."""
        if self._needs_reader and self._read is None:
            raise InputError("a saved model does not hold its function read: pass it again, as fit.with_reader(read)")
        rows = read_leniently(self.design, newdata, env, lambda: self._scaling.centre)
        patients = self._patients(newdata, env)
        regions = Regions.of(Table(newdata, "newdata"), self._column, self._read)
        regions = regions.in_rows(np.flatnonzero(rows.complete & (patients >= 0)))[0]
        regions.require_readable()
        return rows, regions, patients, self._scaling(rows.x[regions.rows])

    def _patients(self, newdata: Data, env: Env) -> np.ndarray:
        nodes = self.design.expanded.specials.get("cluster")
        if not nodes:
            return np.arange(Table(newdata, "newdata").n)
        codes = self.design.clusters(newdata, env)
        if codes is None:
            raise InputError(f"newdata needs the columns of {nodes[0].text}, which say whose regions are whose")
        return codes

    def _patch_risks(self, regions: Regions, x: np.ndarray, places: np.ndarray | None = None) -> np.ndarray:
        places = even_places(self._sizes.samples) if places is None else places
        return self.slope * patch_risks(self.network, self._sampler, regions, x, places, self._threads)

    def _rows_of(self, newdata: Data | None, env: Env) -> Rows:
        newdata = collected(newdata)
        if newdata is None:
            return super()._rows_of(None, env)
        rows, regions, patients, x = self._regions(newdata, env)
        risks = np.median(self._patch_risks(regions, x), axis=1)
        pooled = pool(risks, patients[regions.rows], patients.max(initial=0) + 1, self._sizes.aggregate)
        complete = np.isin(np.arange(len(patients)), regions.rows)
        scores = np.where(complete, pooled[patients] + (0 if rows.offset is None else rows.offset), np.nan)
        return replace(
            rows,
            complete=complete,
        ).with_columns(scores=scores[:, None])

    def _response_of(self, newdata: Data | None, env: Env) -> Surv:
        y = super()._response_of(newdata, env)
        if newdata is None or "cluster" not in self.design.expanded.specials:
            return y
        _, regions, patients, _ = self._regions(newdata, env)
        rows = regions.rows[~y.isna()[regions.rows]]
        repeated = ~np.isin(np.arange(len(y)), rows[np.unique(patients[rows], return_index=True)[1]])
        bounds = {name: np.where(repeated, np.nan, getattr(y, name)) for name in ("lower", "upper")}
        return Surv._from_fields(**vars(y) | bounds)

    def region_risks(self, newdata: Data, *, env: Env = None) -> pd.DataFrame:
        """Score each region of each row.

        Parameters
        ----------
        newdata : DataFrame
            Rows with images and covariates.
        env : mapping, optional
            Outside variables and functions that the formula names.

        Returns
        -------
        DataFrame
            A line for each region: its number in its row, its `risk`, and the `lowest` and `highest` of its patches'.

        Examples
        --------
        >>> import survstat as ss
        >>> slides = ss.nn.simulate_slides(20, side=8)
        >>> fit = ss.nn.survcnn("Surv(time, status) ~ marker", slides, images="regions", backbone=[4], epochs=2)
        >>> fit.region_risks(slides[:2]).columns.tolist()
        ['region', 'risk', 'lowest', 'highest']
        """
        rows, regions, _, x = self._regions(newdata, env)
        risks = self._patch_risks(regions, x) + (0 if rows.offset is None else rows.offset[regions.rows, None])
        table = {"region": np.arange(len(regions)) - regions.rows.searchsorted(regions.rows)}
        table |= {"risk": np.median(risks, axis=1), "lowest": risks.min(axis=1), "highest": risks.max(axis=1)}
        return pd.DataFrame(table, rows.index[regions.rows])

    def plot_risk_map(
        self, newdata: Data, row: int = 0, region: int = 0, *, env: Env = None, ax: Axes | None = None
    ) -> Axes:
        """Draw a region, coloured by the risk of the patch around each point.

        Parameters
        ----------
        newdata : DataFrame
            Rows with images and covariates.
        row, region : int
            The position of the row, and that of the region among the row's.
        env : mapping, optional
            Outside variables and functions that the formula names.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> slides = ss.nn.simulate_slides(20, side=8)
        >>> fit = ss.nn.survcnn("Surv(time, status) ~ marker", slides, images="regions", backbone=[4], epochs=2)
        >>> ax = fit.plot_risk_map(slides, row=0)
        """
        from survstat.plots.networks import plot_risk_map

        rows, regions, _, x = self._regions(newdata, env)
        own = np.flatnonzero(regions.rows == whole("row", row, least=0, most=len(rows) - 1))
        if not len(own):
            raise InputError(f"row {row} has no image, or lacks a covariate")
        chosen = own[[whole("region", region, least=0, most=len(own) - 1)]]
        image = regions.image(chosen[0])
        size = np.array(image.shape[:2])
        middles = (np.arange(_MAP_CELLS) + 0.5) / _MAP_CELLS
        points = np.stack(np.meshgrid(middles, middles, indexing="ij"), axis=2).reshape(-1, 2) * size
        spare = np.maximum(size - self.patch, 0)
        places = (np.clip(points - np.divide(self.patch, 2), 0, spare) + 0.5) / (spare + 1)
        risks = self._patch_risks(regions.take(chosen), x[chosen], places).reshape(_MAP_CELLS, -1)
        step = math.ceil(size.max() / _MAP_PIXELS)
        picture = np.atleast_3d(np.asarray(image[::step, ::step])).mean(axis=2)
        return plot_risk_map(picture, risks + (0 if rows.offset is None else rows.offset[row]), tuple(size), ax)

    def summary(self) -> Summary:
        """Describe the images, the network and its training.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> slides = ss.nn.simulate_slides(20, side=8)
        >>> fit = ss.nn.survcnn("Surv(time, status) ~ marker", slides, images="regions", backbone=[4], epochs=2)
        >>> str(fit.summary()).splitlines()[0]
        'Convolutional survival network'
        """
        sizes = self._sizes
        channels, height, width = self._sampler.shape
        backbone = "your own backbone" if sizes.blocks is None else counted(sum(map(len, sizes.blocks)), "convolution")
        dense = f"dense layers of {', '.join(map(str, sizes.hidden))}" if sizes.hidden else "a linear layer"
        pooled = {"second": "second highest", "max": "highest"}.get(sizes.aggregate, sizes.aggregate)
        risk = f"the {pooled} of a patient's regions, each the median of {counted(sizes.samples, 'patch', 'patches')}"
        if sizes.average > 1:
            risk += f", averaged over {sizes.average} epochs"
        facts = {("Patients" if label == "Rows" else label): text for label, text in self._facts().items()}
        facts["Images"] = f"{self.n_regions:,} regions of {counted(channels, 'channel')}; patches of {height} x {width}"
        facts["Covariates"] = listing(self.terms, _MOST_TERMS_SHOWN) or "none"
        facts["Network"] = f"{backbone}, giving {self._features:,} features; then {dense}"
        facts["Risk"] = risk
        return Summary("Convolutional survival network", facts | self._result_facts())

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        self._scaling.require_columns(file)
        require(isinstance(self._head, CoxHead), "its head is not Cox's")
