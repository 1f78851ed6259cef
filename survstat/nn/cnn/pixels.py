"""The scale of the pixels, so that 8-bit, 16-bit and 0-to-1 images are never taken for one another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from survstat.nn.cnn.regions import Regions

_FACTOR = 10  # the usual scales are 255 or more apart, and 12 bits are 16 times 8


class Pixels(NamedTuple):
    """A region's patches in brief. `peak` is their greatest magnitude, and `ceiling` the most that it might have been.

    The ceiling keeps a dark region from being taken for one on another scale.
    """

    dtype: str
    mean: float
    peak: float
    ceiling: float

    @classmethod
    def of(cls, patches: Sequence[np.ndarray]) -> Self:
        dtype = patches[0].dtype
        peak = max(max(float(cut.max()), -float(cut.min())) for cut in patches)
        ceiling = float(np.iinfo(dtype).max) if dtype.kind in "iu" else max(peak, 1)
        return cls(dtype.name, float(patches[0].mean(dtype=float)), peak, ceiling)

    def require_within(self, limits: np.ndarray, regions: Regions, k: int) -> None:
        """Refuse region k if it is far outside the `limits` of the training images. A blank one suits any scale."""
        if self.peak > _FACTOR * limits[1] or (self.peak > 0 and _FACTOR * self.ceiling < limits[0]):
            raise regions.fault(
                k,
                f"has {self.dtype} pixels up to {self.peak:.4g}, but those of the training images went up to "
                f"{limits[1]:.4g}: put it on their scale",
            )


def limits_of(pixels: Sequence[Pixels], regions: Regions) -> np.ndarray | None:
    """The least ceiling and the greatest peak to expect, if these regions have one scale. None if all are blank."""
    table = pd.DataFrame(pixels).query("peak > 0")
    if not len(table):
        return None
    typical = table.groupby("dtype")["peak"].median().sort_values()
    if typical.iloc[-1] > _FACTOR * typical.iloc[0]:
        low, high = typical.index[[0, -1]]
        raise regions.fault(
            int(table["dtype"].eq(low).idxmax()),
            f"is one of the {low} images, with pixels up to about {typical[low]:.4g}, but the {high} ones go up to "
            f"about {typical[high]:.4g}: give a function read, which puts them on one scale",
        )
    return np.array([min(table["ceiling"].min(), table["peak"].median()), table["peak"].max()])
