"""mcf: the mean cumulative function of recurrent events, by group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from survstat._util.arguments import choice
from survstat._util.errors import InputError
from survstat.curves.arguments import Cause, cause_position
from survstat.curves.bands import normal_quantile
from survstat.data.columns import list_some
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import Rows, codes_of
from survstat.data.surv import Surv
from survstat.data.types import Data, PerRow
from survstat.fitting.checks import remark_on_response
from survstat.fitting.declaration import Call, Declaration
from survstat.models.survfit import subjects
from survstat.models.survfit.mean_cumulative import CONF_TYPES, MeanCumulative
from survstat.nonparametric.recurrence import ALIVE, RECURRENT, TERMINAL, counting, mean_cumulative
from survstat.results.counts import Counts
from survstat.results.fit import Env

Levels = Cause | Sequence[Cause]


@Declaration(
    specials=("strata", "cluster"),
    columns={"id": RowArgument(role="subject"), "cluster": RowArgument(role="cluster")},
    right_side="strata",
    indivisible="mcf predicts a mean number of events, and no survival: its bands and difference() give its errors",
)
def mcf(
    call: Call,
    formula: str,
    data: Data,
    *,
    id: PerRow,
    terminal: Levels = None,
    event: Levels = None,
    weights: PerRow | None = None,
    cluster: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    conf_int: float = 0.95,
    conf_type: str = "log",
) -> MeanCumulative:
    """Estimate the mean number of recurrent events that a subject has had by each time, in each group.

    With no terminal event it is Nelson and Aalen's sum, with Lawless and Nadeau's variance. With one, each rise is
    multiplied by the chance of being alive, as by Ghosh and Lin, since the dead have no more events. Neither variance
    assumes anything of how a subject's events depend on each other.

    Parameters
    ----------
    formula : str
        Such as "Surv(start, stop, status) ~ arm". A subject has a row up to each event, and one up to the end of its
        follow-up. It is not at risk in any gap between its rows. The variables on the right are crossed to make groups.
    data : DataFrame
        A frame, a dict of columns or records. Rows with missing values are dropped.
    id : str or array-like
        Each row's subject.
    terminal : str or list of str, optional
        The levels of a categorical status after which there can be no events, such as death.
    event : str or list of str, optional
        The levels to count. By default, all but the terminal ones.
    weights : str or array-like, optional
        Sampling weights, as a column name or an array.
    cluster : str or array-like, optional
        Each row's cluster, unless the formula has `cluster()`. By default it is the subject.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    conf_int : float
        The level of the confidence limits.
    conf_type : {"log", "plain"}
        Their scale.

    Returns
    -------
    MeanCumulative
        It has a `table`, `summary`, `plot`, the `difference` between groups, `predict`, `residuals` and `save`.

    See Also
    --------
    coxph : With `id`, regression on the rate of events.
    survcheck : Counts each subject's events, and finds rows that overlap.

    References
    ----------
    Lawless, J. F. and Nadeau, C. (1995). Some simple robust methods for the analysis of recurrent events.
    Technometrics 37, 158-168.

    Ghosh, D. and Lin, D. Y. (2000). Nonparametric analysis of recurrent events and death. Biometrics 56, 554-562.

    Examples
    --------
    >>> import survstat as ss
    >>> data = {"id": [1, 1, 1, 2, 3, 3], "t0": [0, 2, 5, 0, 0, 4], "t1": [2, 5, 9, 3, 4, 9]}
    >>> data["status"] = ["stay", "stay", "none", "death", "stay", "none"]
    >>> means = ss.mcf("Surv(t0, t1, factor(status)) ~ 1", data, id="id", terminal="death")
    >>> means.at([2, 9])["mean"].round(2).tolist()
    [0.33, 1.0]
    """
    normal_quantile("conf_int", conf_int)
    conf_type = choice("conf_type", conf_type, CONF_TYPES)
    frame = call.read()
    counts = Counts.of(frame)
    subject = frame.factor("id")
    if subject is None:
        raise InputError("mcf needs id=, to tell whose each row is")
    if frame.y.entry is None or counts.left or counts.interval:
        raise InputError(
            "mcf needs rows that each start when the subject's last one stopped, as in Surv(start, stop, status), with "
            "the times counted from the start of follow-up"
        )
    remark_on_response(frame.y, "mcf", frame.rows)
    kinds = _kinds(frame.y, event, terminal)
    counted = kinds[1 : 1 + len(frame.y.causes)] == RECURRENT
    rows = frame.detached().with_columns(
        kind=kinds[frame.y.event.astype(np.intp) if frame.y.cause is None else frame.y.cause]
    )
    if rows.cluster is not None:
        subjects.check_each_group(rows)
    rows = replace(rows, cluster=rows.cluster or subject)
    joined = subjects.join_continuing_rows(rows)
    kind = joined.numbers("kind")
    assert kind is not None
    assert joined.cluster is not None
    _refuse_rows_after_the_end(joined, kind)
    return MeanCumulative(
        call=call.text,
        counts=counts,
        converged=True,
        design=frame.design,
        conf_int=float(conf_int),
        conf_type=conf_type,
        has_terminal=terminal is not None,
        _estimate=mean_cumulative(joined.y, kind, joined.weights, codes_of(joined.strata), joined.cluster.codes),
        _subjects=subjects.count_by_group(subject, rows.strata),
        _independent=subjects.count_by_group(joined.cluster, joined.strata).sum() == len(joined.cluster.levels),
        _counted=counted,
        _formula=formula,
        _terms=frame.design.grouping,
        _training=replace(rows, y=counting(rows.y, counted)),
    )


def _kinds(y: Surv, event: Levels, terminal: Levels) -> np.ndarray:
    """What each level of the status is, of which the first is censored."""
    if y.cause is None:
        if event is not None or terminal is not None:
            raise InputError(f"event and terminal name levels of a categorical status, which {y.status_name} is not")
        return np.array([ALIVE, RECURRENT])
    if event is None and terminal is None and len(y.causes) > 1:
        raise InputError(
            f"{y.status_name} has the events {list_some(map(repr, y.causes))}: say which end follow-up with terminal=, "
            "or which to count with event="
        )
    ending = _positions("terminal", terminal, y.causes)
    counted = set(range(len(y.causes))) - ending if event is None else _positions("event", event, y.causes)
    if counted & ending:
        raise InputError(f"{y.causes[min(counted & ending)]!r} cannot be both an event to count and terminal")
    if not counted:
        raise InputError(f"no level of {y.status_name} is left to count")
    kinds = [TERMINAL if k in ending else RECURRENT if k in counted else ALIVE for k in range(len(y.causes))]
    return np.array([ALIVE, *kinds])


def _positions(name: str, levels: Levels, causes: tuple[str, ...]) -> set[int]:
    wanted = np.array([] if levels is None else levels, dtype=object).ravel()
    try:
        return {cause_position(level, causes) for level in wanted}
    except InputError:
        raise InputError(f"{name} must be among {list_some(causes)}, not {levels!r}") from None


def _refuse_rows_after_the_end(rows: Rows, kind: np.ndarray) -> None:
    """The rows are in order of subject and time."""
    own = rows.factor("id")
    assert own is not None
    goes_on = (kind[:-1] == TERMINAL) & (np.diff(own.codes) == 0)
    if goes_on.any():
        row = goes_on.argmax()
        raise InputError(f"id {own.levels[own.codes[row]]} has rows after its terminal event at {rows.y.lower[row]:g}")
