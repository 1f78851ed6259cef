"""survcheck: whether each subject's rows tell one consistent history."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat._util.report import Reported, Sheet, Summary, listing
from survstat.data.columns import positions_in
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import Factor, Rows
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.multistate import FAULTS, NO_TRANSITION, StateRows, transition_table
from survstat.models.survfit.display import transition_cells
from survstat.nonparametric.chain import START
from survstat.results.counts import Counts
from survstat.results.fit import Env

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_STATES = 1_000  # the table of transitions has their square
_MOST_COUNTS = 12  # columns of the printed table of events: more would not fit on a line
_MEANINGS = {
    "overlap": "starting before the subject's previous row ends",
    "gap": "starting after the previous row ends, in the same state",
    "jump": "starting after the previous row ends, in another state",
    "teleport": "starting as the previous row ends, in another state",
}


@Declaration(
    specials=("strata", "cluster"),
    columns={"id": RowArgument(role="subject"), "istate": RowArgument()},
    right_side="strata",
)
def survcheck(
    call: Call,
    formula: str,
    data: Data,
    *,
    id: PerRow,
    istate: PerRow | None = None,
    istate0: str = START,
    subset: PerRow | None = None,
    env: Env = None,
) -> SurvCheck:
    """Count the transitions in multi-state or recurrent-event rows, and find the rows that do not follow on.

    A subject can be in only one state at a time, and should change state only by an event. Unlike the fitters, this
    reports what it finds and refuses none of it.

    Parameters
    ----------
    formula : str
        Such as "Surv(start, stop, to) ~ 1". Variables on the right serve only to drop the rows that lack them, as a fit
        would. A status that is not categorical leads to the state "event".
    data : DataFrame
        A frame, a dict of columns or records.
    id : str or array-like
        Each row's subject.
    istate : str or array-like, optional
        The state that each row is at risk in.
    istate0 : str
        Without `istate`, the name of the state that every subject starts in.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.

    Returns
    -------
    SurvCheck
        It has the `transitions`, a `table` of the faulty rows, and a diagram.

    See Also
    --------
    survfit : The probability of each state.
    coxph : Regression on each transition's hazard.

    Notes
    -----
    A row is an "overlap" if it starts before the subject's previous one ends. One that starts later is a "gap" in the
    same state, and a "jump" in another. One that starts just then, but in another state, is a "teleport". `survfit`
    refuses them all, except gaps under competing risks.

    References
    ----------
    Putter, H., Fiocco, M. and Geskus, R. B. (2007). Tutorial in biostatistics: competing risks and multi-state models.
    Statistics in Medicine 26, 2389-2430.

    Examples
    --------
    >>> import survstat as ss
    >>> data = {"id": [1, 1, 2, 3], "t0": [0, 1, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
    >>> check = ss.survcheck("Surv(t0, t1, factor(to)) ~ 1", data, id="id")
    >>> check.flag.to_dict()
    {'overlap': 1, 'gap': 0, 'jump': 0, 'teleport': 0}
    >>> check.table[["fault", "id", "start", "previous_stop"]]
         fault id  start  previous_stop
    1  overlap  1    1.0            2.0
    """
    if not isinstance(istate0, str):
        raise InputError(f"istate0 must be the name of a state, not {istate0!r}")
    frame = call.read()
    counts = Counts.of(frame)
    subject = frame.factor("id")
    given = frame.factor("istate")
    if subject is None:
        raise InputError("survcheck needs id=, to tell whose each row is")
    if counts.left or counts.interval:
        raise InputError("survcheck does not support left- or interval-censored rows")
    if len(frame.y.causes) + (0 if given is None else len(given.levels)) > MOST_STATES:
        raise InputError(f"the status and istate name more than {MOST_STATES:,} states, which is survcheck's limit")
    return SurvCheck(
        call.text, counts, frame.detached(), subject, StateRows.unchecked(frame.y, subject, given, istate0)
    )


@dataclass(frozen=True, eq=False, repr=False)
class SurvCheck(Reported):
    """The transitions in some rows, and their faults, as `survcheck` returns.

    Attributes
    ----------
    call : str
        The call that made it, as text.
    counts : Counts
        The rows used, and those dropped.

    See Also
    --------
    survcheck : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> data = {"id": [1, 1, 2, 3], "t0": [0, 2, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
    >>> check = ss.survcheck("Surv(t0, t1, factor(to)) ~ 1", data, id="id")
    >>> check.states, check.n.to_dict()
    (['(s0)', 'dead', 'ill'], {'id': 3, 'observations': 4, 'transitions': 3})
    >>> check.transitions.loc["(s0)"].to_dict()
    {'dead': 1, 'ill': 1, '(censored)': 1}
    >>> check.istate.tolist(), check.events.loc["(any)"].tolist()
    (['(s0)', 'ill', '(s0)', '(s0)'], [1, 1, 1])
    >>> [len(rows) for rows in (check.table, check.overlap, check.gap, check.jump, check.teleport)]
    [0, 0, 0, 0, 0]
    >>> check.flag.tolist()
    [0, 0, 0, 0]
    """

    call: str
    counts: Counts
    _rows: Rows
    _subject: Factor
    _record: StateRows

    @property
    def states(self) -> list[str]:
        """Those that are only started in, and then the levels of the status."""
        return list(self._record.states)

    @property
    def n(self) -> pd.Series:
        """The numbers of subjects (`id`), rows (`observations`) and `transitions`."""
        transitions = self._counts[:, :-1].sum()
        return pd.Series({"id": len(self._subject.levels), "observations": len(self._rows), "transitions": transitions})

    @property
    def transitions(self) -> pd.DataFrame:
        """The number of transitions from each state to each, and of subjects censored in each."""
        return transition_table(self._record.states, self._counts)

    @property
    def events(self) -> pd.DataFrame:
        """The number of subjects who enter each state, and any, 0, 1, 2, ... times."""
        record = self._record
        entering = {record.states[k]: record.target == k for k in np.flatnonzero(self._counts[:, :-1].any(axis=0))}
        entering["(any)"] = record.target != NO_TRANSITION
        n_subjects = len(self._subject.levels)
        visits = [np.bincount(self._subject.codes[rows], minlength=n_subjects) for rows in entering.values()]
        table = np.array([np.bincount(each, minlength=visits[-1].max() + 1) for each in visits])
        seen = np.flatnonzero(table.any(axis=0))
        return pd.DataFrame(table[:, seen], pd.Index(list(entering), name="state"), pd.Index(seen, name="count"))

    @property
    def flag(self) -> pd.Series:
        """The number of rows with each fault: `overlap`, `gap`, `jump` and `teleport`."""
        return pd.Series({fault: len(rows) for fault, rows in self._record.faults.items()})

    @property
    def istate(self) -> pd.Series:
        """Each row's state, as it follows from the subject's first row and its events. It can serve as `istate`."""
        return pd.Series(self._named(self._record.source), self._rows.index, name="istate")

    @property
    def table(self) -> pd.DataFrame:
        """The faulty rows, on the data's index: the `fault`, `id`, `start`, `stop`, `previous_stop` and `state`.

        The last is the state that the subject's earlier rows leave it in.
        """
        record = self._record
        y = self._rows.y
        rows = np.concatenate(list(record.faults.values()))
        columns = {
            "fault": np.repeat(FAULTS, self.flag),
            "id": [self._subject.levels[code] for code in self._subject.codes[rows]],
            "start": np.zeros(len(rows)) if y.entry is None else y.entry[rows],
            "stop": y.lower[rows],
            "previous_stop": y.lower[record.previous[rows]],
            "state": self._named(record.source[rows]),
        }
        return pd.DataFrame(columns, self._rows.index[rows])

    @property
    def overlap(self) -> pd.DataFrame:
        """The rows of `table` that start before the subject's previous row ends."""
        return self._with("overlap")

    @property
    def gap(self) -> pd.DataFrame:
        """The rows of `table` that start after the subject's previous row ends, in the same state."""
        return self._with("gap")

    @property
    def jump(self) -> pd.DataFrame:
        """The rows of `table` that start after the subject's previous row ends, and by `istate` in another state."""
        return self._with("jump")

    @property
    def teleport(self) -> pd.DataFrame:
        """The rows of `table` that start as the subject's previous row ends, but by `istate` in another state."""
        return self._with("teleport")

    @cached_property
    def _counts(self) -> np.ndarray:
        """As in R, a faulty row counts from the state that `istate` gives it, so that the table shows the fault."""
        record = self._record
        given = self._rows.factor("istate")
        if given is None:
            return record.counts
        return replace(record, source=positions_in(given.levels, record.states)[given.codes]).counts

    def _with(self, fault: str) -> pd.DataFrame:
        table = self.table
        return table[table["fault"] == fault]

    def _named(self, positions: np.ndarray) -> pd.Categorical:
        return pd.Categorical.from_codes(positions, pd.Index(self.states))

    def summary(self) -> Summary:
        """The transitions, the numbers of events that subjects have, and the faults.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 3], "t0": [0, 2, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
        >>> ss.survcheck("Surv(t0, t1, factor(to)) ~ 1", data, id="id").summary().facts["Subjects"]
        '3, with 3 transitions'
        """
        n = self.n
        facts = {"Call": self.call, "Rows": self.counts.facts(None)["Rows"]}
        facts["Subjects"] = f"{n['id']:,}, with {n['transitions']:,} transitions"
        events = self.events
        shown = events.iloc[:, :_MOST_COUNTS]
        visits = {f"{count} time{'s' * (count != 1)}": [f"{n:,}" for n in shown[count]] for count in shown}
        tables = [transition_cells(self.transitions), Sheet(visits, [f"subjects entering {s}" for s in shown.index])]
        notes = [self._describe(fault) for fault in FAULTS if len(self._record.faults[fault])]
        notes.append(".table lists these rows." if notes else "Every row follows on from its subject's previous one.")
        if events.shape[1] > _MOST_COUNTS:
            notes.append(".events has the subjects with more events.")
        return Summary("Check of multi-state rows", facts, tables, notes, table=self.table)

    def _describe(self, fault: str) -> str:
        rows = self._record.faults[fault]
        ids = [self._subject.levels[code] for code in np.unique(self._subject.codes[rows])]
        return f"{fault.title()}: {len(rows):,} row{'s' * (len(rows) > 1)} {_MEANINGS[fault]}, for id {listing(ids)}."

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw a box for each state and an arrow for each kind of transition, with their numbers.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 3], "t0": [0, 2, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
        >>> ax = ss.survcheck("Surv(t0, t1, factor(to)) ~ 1", data, id="id").plot()
        """
        from survstat.plots.states import plot_transitions

        return plot_transitions(self._record.states, self._counts, ax)
