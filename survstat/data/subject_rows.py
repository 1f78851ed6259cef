"""Start-stop rows put in order of subject and time."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat._util.ordering import by_subject, overlaps
from survstat.data.row_arguments import read_column
from survstat.data.table import Table
from survstat.data.types import PerRow


class SubjectRows(NamedTuple):
    """Rows (start, stop] in order of subject and time. Times that differ only by rounding count as equal."""

    row: np.ndarray  # the position that each had
    subject: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    is_first: np.ndarray  # of its subject

    @classmethod
    def of(cls, subject: np.ndarray, start: np.ndarray, stop: np.ndarray) -> Self:
        row = by_subject(subject, start)
        subject = subject[row]
        return cls(row, subject, start[row], stop[row], np.diff(subject, prepend=-1) != 0)

    def overlapping(self) -> np.ndarray:
        """Whether each row starts before its subject's previous one has ended."""
        return overlaps(np.roll(self.stop, 1), self.start, among=~self.is_first)

    def gaps(self) -> np.ndarray:
        """The time between each row and its subject's previous one."""
        previous = np.roll(self.stop, 1)
        return np.where(overlaps(self.start, previous, among=~self.is_first), self.start - previous, 0.0)

    def without_gap(self) -> np.ndarray:
        """Whether each row has a previous one, and no gap after that."""
        return ~self.is_first & (self.gaps() == 0)

    def firsts(self) -> np.ndarray:
        """For each row, the place of its subject's first."""
        return np.flatnonzero(self.is_first)[self.is_first.cumsum() - 1]

    def refuse_overlaps(self, labels: pd.Index) -> None:
        """`labels` name the subjects."""
        overlapping = self.overlapping()
        if overlapping.any():
            k = overlapping.argmax()
            spans = " and ".join(f"({self.start[j]:g}, {self.stop[j]:g}]" for j in (k - 1, k))
            raise InputError(f"the rows of id {labels[self.subject[k]]} overlap in time: {spans}")


def read_subjects(id: PerRow, table: Table) -> tuple[np.ndarray, pd.Index]:
    """Each row's subject, as a code from 0 in order of appearance, and the subjects' labels."""
    if isinstance(id, str) and id not in table:
        raise table.not_found(id, "id is")
    given: Any = table.raw(id) if isinstance(id, str) else id
    values = np.asarray(given)
    if values.shape != (table.n,) or not table.n or pd.isna(values).any():
        raise InputError(
            f"id must name a subject for each of the {table.n:,} rows of {table.argument}, with none missing"
        )
    if isinstance(id, pd.Series):
        read_column(id, "id", table.data)  # refuses an index in another order
    subject, labels = pd.factorize(values)
    return subject, pd.Index(labels, name=id if isinstance(id, str) else "id")
