"""Cutting patches from regions, and pooling their risks into those of regions and patients."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, whole
from survstat.nn.cnn.pixels import Pixels
from survstat.nn.cnn.regions import Regions
from survstat.results.codecs import Array, ListOf, Whole
from survstat.results.saving import saved

AUGMENTATIONS = ("flip", "brightness", "contrast")
AGGREGATES = ("second", "max", "median", "mean")
MAX_SIDE = 4096
MAX_SAMPLES = 1000
_DEFAULT_SIDES = (32, 256)  # the limits of a patch's default side
_PATCHES_ACROSS = 4  # a region's least side, by default
_R2_STEPS = (0.7548776662466927, 0.5698402909980532)  # 1 / g and 1 / g^2, where g^3 = g + 1
_CONSTANT = 1e-9  # a channel whose deviation is a smaller share of its mean varies only by rounding
_INSPECTED = 64  # regions, for the standardisation of their pixels
_JITTER = 0.1  # of brightness, in standard deviations of the pixels, and of log contrast
_PIXELS = 2**18  # in the patches that are scored at once


def read_augment(augment: Any) -> tuple[str, ...]:
    if not isinstance(augment, Collection):
        return AUGMENTATIONS if flag("augment", augment) else ()
    return tuple(
        choice("augment", name, AUGMENTATIONS) for name in ([augment] if isinstance(augment, str) else augment)
    )


def even_places(count: int) -> np.ndarray:
    """Points that cover the unit square evenly, whatever their number, beginning at its centre (Roberts's R2)."""
    return (0.5 + np.arange(count)[:, None] * np.array(_R2_STEPS)) % 1


def patch_shape(regions: Regions, patch: Any) -> tuple[int, int, int]:
    """Channels, height and width. By default a patch is a quarter of the regions' least side, kept from 32 to 256."""
    if patch is None:
        least = min(min(regions.image(k).shape[:2]) for k in range(len(regions)))
        patch = min(int(np.clip(least // _PATCHES_ACROSS, *_DEFAULT_SIDES)), least)
    sides = patch if isinstance(patch, tuple | list) and len(patch) == 2 else (patch, patch)
    height, width = (whole("patch", side, least=1, most=MAX_SIDE) for side in sides)
    return (*regions.image(0).shape, 1)[2], height, width


@dataclass(frozen=True, eq=False)
class PatchSampler:
    """How patches are cut: their height and width, each channel's `centre` and `scale`, and the pixels' `limits`."""

    size: tuple[int, int] = field(metadata=saved(ListOf(Whole(least=1, most=MAX_SIDE), 2), "patch"))
    centre: np.ndarray = field(metadata=saved(Array("channels", empty=False), "pixel_centre"))
    scale: np.ndarray = field(metadata=saved(Array("channels", least=sys.float_info.min), "pixel_scale"))
    limits: np.ndarray | None = field(default=None, metadata=saved(Array(2, least=0), "pixel_limits", absent=None))

    @classmethod
    def of(cls, regions: Regions, shape: tuple[int, int, int]) -> Self:
        """Learn the standardisation from a few regions."""
        some = np.linspace(0, len(regions) - 1, min(len(regions), _INSPECTED)).astype(int).tolist()
        patches = (cut.astype(float) for k in some for cut in regions.cut(k, even_places(2), shape))
        means, variances = np.stack([(cut.mean((1, 2)), cut.var((1, 2))) for cut in patches], axis=1)
        scale = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
        return cls(shape[1:], means.mean(axis=0), np.where(scale > _CONSTANT * np.abs(means).max(axis=0), scale, 1))

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.centre), *self.size

    def _standard(self, patches: list[np.ndarray]) -> np.ndarray:
        return ((np.stack(patches) - self.centre[:, None, None]) / self.scale[:, None, None]).astype(np.float32)

    def draw(
        self, regions: Regions, chosen: np.ndarray, augment: Collection[str], random: np.random.Generator
    ) -> np.ndarray:
        """A fresh patch from each chosen region, as patches x channels x height x width."""
        places = random.random((len(chosen), 1, 2))
        patches = self._standard([next(regions.cut(k, at, self.shape)) for k, at in zip(chosen, places, strict=True)])
        for axis in (2, 3) if "flip" in augment else ():
            flipped = random.random(len(chosen)) < 0.5
            patches[flipped] = np.flip(patches[flipped], axis)
        if "contrast" in augment:
            means = patches.mean(axis=(2, 3), keepdims=True)
            patches += (patches - means) * np.expm1(random.uniform(-_JITTER, _JITTER, (len(chosen), 1, 1, 1)))
        if "brightness" in augment:
            patches += random.uniform(-_JITTER, _JITTER, (len(chosen), 1, 1, 1))
        return patches

    def _checked(self, regions: Regions, k: int, places: np.ndarray) -> list[np.ndarray]:
        patches = list(regions.cut(k, places, self.shape))
        if self.limits is not None:
            Pixels.of(patches).require_within(self.limits, regions, k)
        return patches

    def batches(self, regions: Regions, places: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A patch of every region at each of `places`, in batches: their regions, and the patches."""
        most = max(_PIXELS // (self.size[0] * self.size[1]), 1)
        cuts = ((k, cut) for k in range(len(regions)) for cut in self._checked(regions, k, places))
        while batch := list(islice(cuts, most)):
            yield np.array([k for k, _ in batch]), self._standard([cut for _, cut in batch])


def pool(risks: np.ndarray, patients: np.ndarray, count: int, aggregate: str) -> np.ndarray:
    """The risk of each of `count` patients from those of their regions, or NaN for one who has none."""
    if aggregate == "second":
        top = pd.Series(risks, patients).sort_values(ascending=False).groupby(level=0).head(2)
        return top.groupby(level=0).min().reindex(range(count)).to_numpy(copy=True)
    return pd.Series(risks).groupby(patients).agg(aggregate).reindex(range(count)).to_numpy(copy=True)
