"""The patients that an image model is trained on, each with their regions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from survstat._util.errors import InputError
from survstat.data.rows import codes_of
from survstat.formula import ModelFrame
from survstat.nn.cnn.regions import Regions
from survstat.nn.training.inputs import split_rows


def _require_agreement(frame: ModelFrame, rows: np.ndarray, leaders: np.ndarray) -> None:
    """Refuse `rows` that differ from their patients' first rows, `leaders`, in what belongs to the patient."""
    if frame.cluster is None:
        return
    y = frame.y
    parts = (
        ("outcome", y.lower),
        ("outcome", y.upper),
        ("entry time", y.entry),
        ("weight", frame.weights),
        ("offset", frame.offset),
        ("stratum", codes_of(frame.strata)),
    )
    for name, values in parts:
        if values is None:
            continue
        differs = values[rows] != values[leaders]
        if differs.any():
            patient = frame.cluster.levels[frame.cluster.codes[rows[differs.argmax()]]]
            raise InputError(f"survcnn takes a cluster() to be one patient, but the rows of {patient} differ in {name}")


@dataclass(frozen=True, eq=False)
class Patients:
    """`frame` has a row for each patient. Regions are sorted by patient, and each has an `owner` and a row of `x`."""

    frame: ModelFrame
    regions: Regions
    owner: np.ndarray
    x: np.ndarray

    @classmethod
    def of(cls, frame: ModelFrame, regions: Regions) -> Self:
        """From a frame of rows, where those of one `cluster()` are one patient. A row with no image is missing."""
        regions, rows = regions.in_rows(frame.rows)
        if not len(regions):
            raise InputError(f"no rows are left: every complete row is missing {regions.column}")
        regions.require_readable()
        codes = rows if frame.cluster is None else frame.cluster.codes[rows]
        _, first, owner = np.unique(codes, return_index=True, return_inverse=True)
        leaders = rows[first]
        order = owner.argsort(kind="stable")
        strata = frame.strata
        _require_agreement(frame, rows, leaders[owner])
        if strata is not None:
            empty = np.setdiff1d(strata.codes, strata.codes[leaders])
            if len(empty):
                raise InputError(f"every row of the stratum {strata.levels[empty[0]]} is missing {regions.column}")
        without_images = len(frame) - len(np.unique(rows))
        patients = replace(frame.take(leaders), cluster=None, n_missing=frame.n_missing + without_images)
        return cls(patients, regions.take(order), owner[order], frame.x[rows[order]])

    def sorted_by(self, key: np.ndarray) -> Self:
        """With each patient's regions in the order of `key`, so that a seeded draw ignores the data's own."""
        order = np.lexsort((*self.x.T, key, self.owner))
        return replace(self, regions=self.regions.take(order), x=self.x[order])

    def split(
        self, key: np.ndarray, validation: float | None, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The patients to fit and those held out. The regions' `key` orders those who differ in their images alone."""
        columns = np.maximum.reduceat(np.c_[self.x, key], self._bounds[:-1])
        return split_rows(self.frame.with_x(columns), validation, random)

    @cached_property
    def _bounds(self) -> np.ndarray:
        return self.owner.searchsorted(np.arange(len(self.frame.y) + 1))

    def regions_of(self, patients: np.ndarray) -> np.ndarray:
        return np.concatenate([np.arange(*self._bounds[k : k + 2]) for k in patients])

    def draw(self, patients: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """One region of each patient, so that those with many regions count no more than the others."""
        return random.integers(self._bounds[patients], self._bounds[patients + 1])
