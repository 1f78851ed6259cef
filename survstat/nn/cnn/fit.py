"""A fitted image model."""

from __future__ import annotations

import copy
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from survstat._util.arguments import flag, number, numbers, whole
from survstat._util.errors import InputError
from survstat._util.report import Summary, listing
from survstat.data.surv import Surv
from survstat.data.table import Table, collected
from survstat.formula import Design, NewRows
from survstat.formula.syntax import walk
from survstat.nn.cnn.network import Architecture, Average, Fusion, patch_risks
from survstat.nn.cnn.patches import MAX_SIDE, Sampler, pool, spread_places
from survstat.nn.cnn.regions import Reader, Regions, check_reader
from survstat.nn.training.fit import checked_build, module_at_load
from survstat.nn.training.prescored import PrescoredFit
from survstat.results.fit import Env
from survstat.results.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Along a side of a risk map, and of the picture under it
_MAP_CELLS = 24
_MAP_PIXELS = 1024


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImageFit(PrescoredFit):
    """What `survcnn` returns.

    New data holds images in the same column. Each row gets its patient's prediction, and metrics count a patient once.

    Attributes:
        n_regions: The regions in the training data; `n` counts the patients.
        slope: The factor on the network's output that calibrates the patients' pooled risks.
    """

    kind: ClassVar[str] = "survcnn"

    n_regions: int
    slope: float
    _column: str
    _sizes: Architecture
    _features: int
    _sampler: Sampler
    _needs_reader: bool
    _read: Reader | None = None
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

    def with_reader(self, read: Reader | None) -> Self:
        """This model with another function to read its images, or with None, to take arrays and paths as they are."""
        other = copy.copy(self)
        vars(other).update(_read=check_reader(read), _needs_reader=read is not None)
        return other

    def _regions(self, newdata: Any, env: Env) -> tuple[NewRows, Regions, np.ndarray, np.ndarray]:
        """The rows; the regions that can be scored; each row's patient, or -1; and the regions' covariates."""
        if self._needs_reader and self._read is None:
            raise InputError("a saved model does not hold its function read: pass it again, as fit.with_reader(read)")
        rows = self.design.apply(newdata, env)
        patients = self._patients(newdata, env)
        regions = Regions.of(Table(newdata, "newdata"), self._column, self._read)
        regions = regions.in_rows(np.flatnonzero(rows.complete & (patients >= 0)))[0]
        regions.require_readable()
        return rows, regions, patients, self._scaling(rows.x[regions.rows])

    def _patients(self, newdata: Any, env: Env) -> np.ndarray:
        if not (nodes := self.design.expanded.specials.get("cluster")):
            return np.arange(Table(newdata, "newdata").n)
        if (codes := self.design.clusters(newdata, env)) is None:
            raise InputError(f"newdata needs the columns of {nodes[0].text}, which say whose regions are whose")
        return codes

    def _patch_risks(self, regions: Regions, x: np.ndarray, places: np.ndarray | None = None) -> np.ndarray:
        places = spread_places(self._sizes.samples) if places is None else places
        return self.slope * patch_risks(self.network, self._sampler, regions, x, places, self._threads)

    def _rows_of(self, newdata: Any, env: Env) -> Rows:
        newdata = collected(newdata)
        if newdata is None:
            return super()._rows_of(None, env)
        rows, regions, patients, x = self._regions(newdata, env)
        risks = np.median(self._patch_risks(regions, x), axis=1)
        pooled = pool(risks, patients[regions.rows], patients.max(initial=0) + 1, self._sizes.aggregate)
        complete = np.isin(np.arange(len(patients)), regions.rows)
        scores = np.where(complete, pooled[patients] + (0 if rows.offset is None else rows.offset), np.nan)
        return replace(rows, complete=complete, extra={"scores": scores[:, None]})

    def _response_of(self, newdata: Any, env: Env) -> Surv:
        y = super()._response_of(newdata, env)
        if newdata is None or "cluster" not in self.design.expanded.specials:
            return y
        _, regions, patients, _ = self._regions(newdata, env)
        rows = regions.rows[~y.isna()[regions.rows]]
        repeated = ~np.isin(np.arange(len(y)), rows[np.unique(patients[rows], return_index=True)[1]])
        bounds = {name: np.where(repeated, np.nan, getattr(y, name)) for name in ("lower", "upper")}
        return Surv._from_fields(**vars(y) | bounds)

    def region_risks(self, newdata: Any, *, env: Env = None) -> pd.DataFrame:
        """A line for each region: its number in its row, its `risk`, and the `lowest` and `highest` of its patches."""
        rows, regions, _, x = self._regions(newdata, env)
        risks = self._patch_risks(regions, x) + (0 if rows.offset is None else rows.offset[regions.rows, None])
        table = {"region": np.arange(len(regions)) - regions.rows.searchsorted(regions.rows)}
        table |= {"risk": np.median(risks, axis=1), "lowest": risks.min(axis=1), "highest": risks.max(axis=1)}
        return pd.DataFrame(table, rows.index[regions.rows])

    def plot_risk_map(
        self, newdata: Any, row: int = 0, region: int = 0, *, env: Env = None, ax: Axes | None = None
    ) -> Axes:
        """Draw a region of the row at position `row`, coloured by the risk of the patch around each point."""
        from survstat.plots.networks import plot_risk_map

        rows, regions, _, x = self._regions(newdata, env)
        own = np.flatnonzero(regions.rows == whole("row", row, least=0, most=len(rows.x) - 1))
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
        step = -(-int(size.max()) // _MAP_PIXELS)
        picture = np.atleast_3d(np.asarray(image[::step, ::step])).mean(axis=2)
        return plot_risk_map(picture, risks + (0 if rows.offset is None else rows.offset[row]), tuple(size), ax)

    def summary(self) -> Summary:
        sizes = self._sizes
        channels, height, width = self._sampler.shape
        facts = self._facts()
        count = sum(map(len, sizes.blocks or ()))
        backbone = f"{count} convolution{'s' * (count > 1)}" if count else "your own backbone"
        dense = f"dense layers of {', '.join(map(str, sizes.hidden))}" if sizes.hidden else "a linear layer"
        pooled = {"second": "second highest", "max": "highest"}.get(sizes.aggregate, sizes.aggregate)
        facts = {("Patients" if label == "Rows" else label): text for label, text in facts.items()} | {
            "Images": f"{self.n_regions:,} regions of {channels} channel{'s' * (channels > 1)}; "
            f"patches of {height} x {width}",
            "Covariates": listing(self.terms, 12) or "none",
            "Network": f"{backbone}, giving {self._features:,} features; then {dense}",
            "Risk": f"the {pooled} of a patient's regions, each the median of {sizes.samples} patch"
            + "es" * (sizes.samples > 1)
            + f", averaged over {sizes.average} epochs" * (sizes.average > 1),
        }
        return Summary("Convolutional survival network", facts | self._result_facts())

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        values |= {"images": self._column, "needs_reader": self._needs_reader, "n_regions": self.n_regions}
        values |= {
            "sizes": asdict(self._sizes),
            "features": self._features,
            "patch": list(self.patch),
            "slope": self.slope,
        }
        arrays |= {} if self._sampler.limits is None else {"pixel_limits": self._sampler.limits}
        return values, arrays | {"pixel_centre": self._sampler.centre, "pixel_scale": self._sampler.scale}

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        height, width = (whole("patch", side, least=1, most=MAX_SIDE) for side in values["patch"])
        centre = numbers("centre", arrays["pixel_centre"])
        scale = numbers("scale", arrays["pixel_scale"], least=1e-300)
        limits = numbers("limits", arrays["pixel_limits"], least=0).reshape(2) if "pixel_limits" in arrays else None
        if centre.ndim != 1 or not len(centre) or centre.shape != scale.shape:
            raise ValueError("its scales of pixels are not valid")
        if values["head"]["kind"] != "cox" or not isinstance(values["images"], str):
            raise ValueError("its head or its column of images is not valid")
        return cls._restore_shared(values, arrays, design, len(design.names)) | {
            "n_regions": whole("n_regions", values["n_regions"], least=1),
            "slope": number("slope", values["slope"], least=0),
            "_column": values["images"],
            "_sizes": Architecture(**values["sizes"]),
            "_features": whole("features", values["features"], least=1, most=2**31),
            "_sampler": Sampler((height, width), centre, scale, limits),
            "_needs_reader": flag("needs_reader", values["needs_reader"]),
        }

    @classmethod
    def _module(
        cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design, network: Any
    ) -> torch.nn.Module:
        sizes = Architecture(**values["sizes"])
        features = int(values["features"])
        own = module_at_load(network, sizes.blocks is None)
        if own is None and features != sizes.blocks[-1][-1]:
            raise ValueError("its features do not match its backbone")

        def member() -> Fusion:
            backbone = sizes.convolutions(len(arrays["pixel_centre"])) if own is None else torch.nn.Identity()
            return Fusion(backbone, sizes.dense(features + len(design.names)))

        built = {name: array for name, array in arrays.items() if own is None or name.split(".")[3:4] != ["backbone"]}
        module: Any = checked_build(lambda: Average([member() for _ in range(sizes.average)]), built)
        for each in () if own is None else module.members:
            each.backbone = copy.deepcopy(own).cpu().float()  # type: ignore[union-attr]
        return module
