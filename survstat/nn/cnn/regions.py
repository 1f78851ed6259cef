"""The images of each row, read only when a patch is cut from them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat._util.extras import require
from survstat.data.columns import name_row
from survstat.data.table import Table
from survstat.nn.training.wording import counted

ImageReader = Callable[[Any], Any]
_PLAIN_MODES = ("1", "L", "I", "F", "RGB")  # Pillow's that hold intensities alone
_MOST_COLOURS = 4


def check_reader(read: Any) -> ImageReader | None:
    if read is not None and not callable(read):
        raise InputError(f"read must be a function that returns an image, not {type(read).__name__}")
    return read


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and len(value.shape) >= 2 and hasattr(value, "__getitem__")


def _is_polars_array(column: Any) -> bool:
    dtype = getattr(column, "dtype", None)
    return len(getattr(dtype, "shape", ())) >= 2


def _sources(cell: Any) -> list[Any]:
    """The regions in one cell of the column, none of them read."""
    if _is_array(cell):
        return [cell[k] for k in range(cell.shape[0])] if len(cell.shape) == 4 else [cell]
    if isinstance(cell, list | pd.Series) or (isinstance(cell, np.ndarray) and cell.ndim == 1):
        return [source for part in cell for source in _sources(part)]
    return [] if cell is None or (pd.api.types.is_scalar(cell) and pd.isna(cell)) else [cell]


def _open(path: str | os.PathLike[str]) -> np.ndarray:
    if Path(path).suffix.lower() == ".npy":
        return np.load(path, mmap_mode="r", allow_pickle=False)
    with require("PIL.Image", "Reading image files", "pillow").open(path) as image:
        if image.format == "TIFF" and image.is_animated:  # the smaller pages of a pyramid repeat the first
            pages = require("PIL.ImageSequence", "Reading image files", "pillow").Iterator(image)
            sizes = [page.size for page in pages]
            if sizes[1] == sizes[0]:
                raise ValueError(
                    f"it has {len(sizes)} pages: give a function read, which picks one or makes them channels"
                )
            image.seek(0)
        if image.mode in _PLAIN_MODES or image.mode.startswith("I;"):
            return np.asarray(image)
        return np.asarray(image.convert("L" if image.mode == "LA" else "RGB"))


@dataclass(frozen=True, eq=False)
class Regions:
    """Region k is `sources[k]`, and belongs to the row at position `rows[k]` of a table with this `index`."""

    sources: list[Any]
    rows: np.ndarray
    index: pd.Index
    column: str
    read: ImageReader | None

    @classmethod
    def of(cls, table: Table, column: str, read: ImageReader | None) -> Self:
        if not isinstance(column, str):
            raise InputError(
                f"images must be the name of a column, not {type(column).__name__}: "
                "put them in the data, as by data.assign(image=list(images))"
            )
        if column not in table:
            raise table.not_found(column, "images is")
        raw = table.raw(column)
        if isinstance(raw, str | os.PathLike):
            cells: list[Any] = [raw] * table.n
        elif _is_polars_array(raw):  # whose lists would be of pixels
            cells = [None if missing else image for image, missing in zip(raw.to_numpy(), raw.is_null(), strict=True)]
        else:
            cells = raw.to_list() if hasattr(raw, "to_list") else [raw[k] for k in range(table.n)]
        found = [_sources(cell) for cell in cells]
        rows = np.repeat(np.arange(table.n), [len(sources) for sources in found])
        return cls([source for sources in found for source in sources], rows, table.index, column, read)

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, regions: np.ndarray) -> Self:
        return replace(self, sources=[self.sources[k] for k in regions], rows=self.rows[regions])

    def in_rows(self, rows: np.ndarray) -> tuple[Self, np.ndarray]:
        """The regions of these rows, in their order, and for each region its row's position in `rows`."""
        first = self.rows.searchsorted(rows)
        counts = self.rows.searchsorted(rows, "right") - first
        owners = np.repeat(np.arange(len(rows)), counts)
        return self.take(np.arange(len(owners)) + (first - counts.cumsum() + counts)[owners]), owners

    def fault(self, k: int, text: str) -> InputError:
        source = self.sources[k]
        path = f" ({os.fspath(source)})" if isinstance(source, str | os.PathLike) else ""
        return InputError(f"{self.column} in {name_row(int(self.rows[k]), self.index)}{path} {text}")

    def require_readable(self) -> None:
        """Find a wrong path now, rather than an hour into the fit."""
        for k, source in enumerate(self.sources if self.read is None else ()):
            if isinstance(source, str | os.PathLike):
                if not os.path.isfile(source):
                    raise self.fault(k, "is not a file")
            elif not _is_array(source):
                raise self.fault(k, f"is {type(source).__name__}, not an array or a path: give a function to read it")

    def image(self, k: int) -> Any:
        """Region k, as anything that slices like a height x width (x channels) array."""
        image = self.sources[k] if self.read is None else self.read(self.sources[k])
        if isinstance(image, str | os.PathLike):
            try:
                image = _open(image)
            except (OSError, ValueError, EOFError) as error:
                raise self.fault(k, f"cannot be read: {error}") from error
        image = image if _is_array(image) else np.asarray(image)
        if len(image.shape) not in (2, 3) or 0 in image.shape:
            raise self.fault(k, f"must be height x width, or height x width x channels, not {tuple(image.shape)}")
        first, *rest = image.shape
        if len(rest) == 2 and min(rest) > _MOST_COLOURS and (first <= _MOST_COLOURS or first < rest[0] == rest[1]):
            raise self.fault(
                k, f"is {tuple(image.shape)}, but channels must come last, and several regions must be a list"
            )
        return image

    def cut(self, k: int, places: np.ndarray, shape: tuple[int, int, int]) -> Iterator[np.ndarray]:
        """A patch of `shape`, channels x height x width, at each of `places`: pairs in [0, 1), down and across."""
        image = self.image(k)
        channels, height, width = shape
        size = (*image.shape, 1)[:3]
        if size[0] < height or size[1] < width or size[2] != channels:
            raise self.fault(
                k,
                f"is {' x '.join(map(str, size))}, as height x width x channels, but must be at least the patch's "
                f"{height} x {width}, with {counted(channels, 'channel')}",
            )
        for top, left in (places * (size[0] - height + 1, size[1] - width + 1)).astype(int).tolist():
            patch = np.asarray(image[top : top + height, left : left + width])
            if patch.dtype.kind not in "biuf" or not np.isfinite(patch).all():
                raise self.fault(k, "has pixels that are not finite numbers")
            yield patch.reshape(height, width, channels).transpose(2, 0, 1)
