"""When each subject of a multi-state model was absorbed, which is what the curves' S predicts and metrics score."""

from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError, UnsuitedError
from survstat._util.ordering import by_subject
from survstat.data.columns import categorize, positions_in
from survstat.data.rows import Factor, Rows
from survstat.data.surv import Surv
from survstat.data.table import Table
from survstat.data.types import Data
from survstat.fitting.multistate import StateRows
from survstat.formula.reading import groups_of


class Histories(NamedTuple):
    """Rows with their subjects, and their states as positions among a fit's. A row that lacks any has the state -1."""

    y: Surv
    subject: Factor | None
    source: np.ndarray

    @classmethod
    def read(
        cls, rows: Rows, newdata: Data, names: dict[str, str | None], states: tuple[str, ...], model: str
    ) -> "Histories":
        """For the `rows` of `newdata`, with their response.

        `names` has the columns of the fit's `id` and `istate`: None if it had none, and "" if it was given an array.
        """
        y = rows.y
        table = Table(newdata, "newdata")
        all_start_together = y.entry is None or np.nanmax(y.entry) == np.nanmin(y.entry)
        known = ~y.isna()
        for argument, name in names.items():
            if name and name in table:
                column = groups_of(categorize(table.column(name)), None)
                rows = rows.with_columns(**{argument: column})
                known &= column.codes >= 0
            elif name is not None and not (argument == "id" and all_start_together):
                cure = f"newdata needs the column {name!r}" if name else f"fit it with {argument}= as a column's name"
                raise InputError(f"scoring a multi-state model needs the {argument} of each row: {cure}")
        record = StateRows.of(rows.take(np.flatnonzero(known)), model, allow_gaps=True)
        source = np.full(len(rows), -1)
        source[known] = positions_in(record.states, states)[record.source]
        return cls(y, rows.factor("id"), source)

    def outcomes(self, absorbing: np.ndarray, p0: np.ndarray | None = None) -> Surv:
        """In each subject's first row, when and how it was absorbed. Other rows are missing.

        Given `p0` (any number of curves x states), every subject must start where all the curves do.
        """
        y = self.y
        assert y.cause is not None
        first = last = np.flatnonzero(self.source >= 0)
        if self.subject is not None:
            order = first[by_subject(self.subject.codes[first], y.lower[first])]
            opens = np.diff(self.subject.codes[order], prepend=-1) != 0
            first = order[opens]
            last = order[np.roll(opens, -1)]
        if p0 is not None and not (p0[:, np.unique(self.source[first])] == 1).all():
            raise UnsuitedError(
                "predicted curves can be scored only if every subject starts in the same state; the fit's concordance "
                "needs none"
            )
        absorbs = np.append(False, absorbing[len(absorbing) - len(y.causes) :])
        cause = np.zeros_like(y.cause)
        cause[first] = np.where(absorbs[y.cause[last]], y.cause[last], 0)
        lower = np.full(len(y), np.nan)
        lower[first] = y.lower[last]
        upper = np.where((cause > 0) | np.isnan(lower), lower, np.inf)
        entry = None if y.entry is None else np.where(np.isnan(lower), np.nan, y.entry)
        return Surv._from_fields(**vars(y) | {"lower": lower, "upper": upper, "cause": cause, "entry": entry})


def column_name(argument: object) -> str | None:
    """How `Histories.read` takes a fitter's argument `id` or `istate`."""
    if argument is None:
        return None
    return argument if isinstance(argument, str) else ""
