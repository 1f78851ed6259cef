"""`tmerge`: start-stop rows from a table of subjects and tables of what happened to them."""

import numpy as np
import pandas as pd

from survstat._util.arguments import flag, numbers
from survstat._util.errors import InputError, warn
from survstat.data.table import Table
from survstat.data.types import Data, PerRow
from survstat.reshape.additions import OUTCOMES, Addition, Additions, censored_value, read_additions
from survstat.reshape.columns import as_array, take_columns
from survstat.reshape.episodes import Episodes, Moments
from survstat.reshape.spans import Subjects, first_spans, own_spans, require_same_scale


def tmerge(
    data1: Data,
    data2: Data,
    id: str,
    *,
    tstart: PerRow | float | None = None,
    tstop: PerRow | float | None = None,
    event: Additions | None = None,
    cumevent: Additions | None = None,
    tdc: Additions | None = None,
    cumtdc: Additions | None = None,
    delay: float = 0,
    na_rm: bool = True,
) -> pd.DataFrame:
    """Add events and covariates that change with time to each subject's follow-up, splitting its rows where they fall.

    The first call sets the follow-up, from `tstart` and `tstop`, or else from 0 to the time of the first `event`. Each
    later call takes the last one's result as `data1`. Times may be numbers or dates.

    Parameters
    ----------
    data1 : DataFrame
        A row for each subject, or the result of an earlier call. All its columns are kept.
    data2 : DataFrame
        The table in which every time and value is found.
    id : str
        The column, in both, that names the subject. Rows of `data2` for other subjects are passed over.
    tstart, tstop : str, array-like or one time, optional
        In the first call, when follow-up starts and ends. A subject with several rows in `data2` gets several spans.
        Follow-up starts by default at any column `tstart` of `data1`, or else at 0.
    event : mapping, optional
        Each new column's name, to ``(time column, value column)``, or to a time column alone for a value of 1. The row
        that ends at that time gets the value. Other rows get 0, False or the level that means censored.
    cumevent : mapping, optional
        As `event`, but the value is the subject's running total.
    tdc : mapping, optional
        Likewise, for a covariate that takes the value from that time on. Before the first it is missing, or else a
        third item, as in ``("day", "dose", 0)``. With a time column alone, it goes from 0 to 1.
    cumtdc : mapping, optional
        As `tdc`, but the value is the running total, with any third item added. A time column alone gives a count.
    delay : float or timedelta
        How long after its time a covariate's new value takes effect, unless it is known when follow-up starts.
    na_rm : bool
        Whether a missing value of a `tdc` is passed over, so that the one before it is carried on.

    Returns
    -------
    pandas.DataFrame
        The columns of `data1`, `tstart`, `tstop` and the new ones, in order of subject and time. Its ``attrs`` list the
        columns that are "events" and "tdc", for later calls, and "tcount" says where each addition's times fell.

    See Also
    --------
    survsplit : Splits every subject at the same times.
    coxph : Fits the rows, as ``Surv(tstart, tstop, status)``.

    Notes
    -----
    For each new column, "tcount" counts the times that were `early`, `late`, in a `gap`, `within` a row, on a
    `boundary` between two, on a `leading` or `trailing` edge, `tied` with another, or of an unknown subject (`missid`).
    Of tied values the last in the table wins, and totals add them all.

    Dates need `tstart` in the first call, and the result then has dates. Subtract each subject's entry, or birth, to
    choose the scale of time for a fit.

    An `event` of text or categories makes a categorical status, and a later call with the same name adds to it. The
    level for censored is one called "censor", "alive", "none" or the like; or else the first, if you chose the order;
    or else a new one, "censor".

    Events must not be copied when a row is split, so a later call needs the ``attrs``. A file or a `merge` loses them,
    and `tmerge` then asks for them: ``rows.attrs["events"] = ["death"]``.

    References
    ----------
    Therneau, T. M. and Grambsch, P. M. (2000). Modeling Survival Data: Extending the Cox Model. Springer.

    Examples
    --------
    >>> import survstat as ss
    >>> people = {"id": [1, 2], "time": [10, 8], "status": [1, 0]}
    >>> labs = {"id": [1, 1, 2], "day": [0, 4, 0], "value": [1.5, 2.5, 1.0]}
    >>> rows = ss.tmerge({"id": [1, 2]}, people, "id", event={"death": ("time", "status")})
    >>> ss.tmerge(rows, labs, "id", tdc={"lab": ("day", "value")})
       id  tstart  tstop  death  lab
    0   1     0.0    4.0      0  1.5
    1   1     4.0   10.0      1  2.5
    2   2     0.0    8.0      0  1.0
    """
    base = Table(data1, "data1")
    source = Table(data2, "data2")
    lag = numbers(
        "delay", pd.to_timedelta([delay]) if hasattr(delay, "days") else [delay], least=0, durations=True
    ).item()
    na_rm = flag("na_rm", na_rm)
    kinds = {"event": event, "cumevent": cumevent, "tdc": tdc, "cumtdc": cumtdc}
    additions = [each for kind, given in kinds.items() for each in read_additions(kind, given, source)]
    subjects = Subjects.of(base, source, id)
    if tstart is None and "tstart" in base and (tstop is not None or "tstop" not in base):
        tstart = as_array(base, "tstart").take(subjects.in_source)  # a first call has one row for each subject
    is_later = tstart is None and tstop is None and "tstart" in base and "tstop" in base
    events, covariates = _roles(base) if is_later else ([], [])
    _check_names(additions, id, events, covariates)
    spans = own_spans(base, subjects) if is_later else first_spans(source, subjects, tstart, tstop, additions)
    for addition in additions:
        require_same_scale(addition.time, f"the time of {addition.name}", spans.is_date)

    times = list({each.time_name: each.time.values for each in additions}.values())
    delayed = [values + lag for values in times] if lag else []
    episodes = Episodes(spans.subject, spans.start, spans.stop, subjects.name, times + delayed)
    moments = {}
    shared: dict[tuple[str, bool, bytes], Moments] = {}  # additions often have the same times
    for each in additions:
        used = ~each.time.missing()
        if each.value is not None and (na_rm or each.kind != "tdc"):
            used &= ~each.value.missing()
        is_outcome = each.kind in OUTCOMES
        key = (each.time_name, is_outcome and lag > 0, np.packbits(used).tobytes())
        if key not in shared:
            shared[key] = episodes.locate(subjects.in_source, each.time.values, used, 0 if is_outcome else lag)
        moments[each.name] = shared[key]
    split = episodes.split(list(shared.values()))

    columns = take_columns(base, base.positions, spans.row[split.row])
    for name in events:
        columns[name][~split.is_last] = censored_value(columns[name])
    columns["tstart"] = spans.as_given(split.start)
    columns["tstop"] = spans.as_given(split.stop)
    for each in additions:
        earlier = columns[each.name] if each.name in (*events, *covariates) else None
        if earlier is None and each.name in columns and each.kind not in OUTCOMES:
            warn(f"{each.name} in data1 is replaced. To keep it as the first value, add it as a tdc at the start")
        found = moments[each.name]
        latest = split.ending_at(found) if each.kind in OUTCOMES else split.latest_by_start(found)
        columns[each.name] = each.column(source, found, latest, earlier)
    result = pd.DataFrame(columns, copy=False)
    result.attrs = {
        "events": list(dict.fromkeys(events + [each.name for each in additions if each.kind in OUTCOMES])),
        "tdc": list(dict.fromkeys(covariates + [each.name for each in additions if each.kind not in OUTCOMES])),
        "tcount": {name: found.counts for name, found in moments.items()},
    }
    return result


def _roles(base: Table) -> tuple[list[str], list[str]]:
    """The columns of an earlier result that are events, and those that change with time."""
    attrs = base.data.attrs if base.is_pandas else {}
    if "events" not in attrs:
        raise InputError(
            "data1 has tstart and tstop, but has lost tmerge's record of which columns are events, which must not be "
            "copied when a row is split. Name them, as in data1.attrs['events'] = ['death'], on a pandas DataFrame"
        )
    gone = [name for name in attrs["events"] if name not in base]
    if gone:
        raise InputError(
            f"data1 no longer has the event column {gone[0]!r}. If it was renamed, it must not be copied when a row "
            "is split: list the columns that are events now, as in data1.attrs['events'] = ['death']"
        )
    return list(attrs["events"]), [name for name in attrs.get("tdc", ()) if name in base]


def _check_names(additions: list[Addition], id: str, events: list[str], covariates: list[str]) -> None:
    taken = {id, "tstart", "tstop"}
    for each in additions:
        if each.name in taken:
            raise InputError(f"{each.name!r} cannot be the name of a new column, since it has another use in this call")
        if each.name in (covariates if each.kind in OUTCOMES else events):
            raise InputError(f"{each.name} cannot be both an event and a covariate: give the {each.kind} another name")
        taken.add(each.name)
