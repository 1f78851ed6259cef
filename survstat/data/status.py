"""Which value of a status means censored. It is never decided by sort order."""

import re
from typing import NamedTuple

from survstat._util.errors import InputError, warn
from survstat.data.columns import Vector, categorize, is_in_order_met, list_some
from survstat.data.text import plain, respelling

_NO_EVENT = frozenset({"0", "false", "cen", "censor", "censored", "none", "alive"})
# Names of a status that marks the censored rows. "cens" and "censor" mark events in many well-known data sets.
_MARKS_CENSORING = re.compile(r"cnsr|(is|was)[._]?censored", re.IGNORECASE)  # CDISC's, and those that say as much
_MAY_MARK_CENSORING = re.compile(r"censored|[\w.]*cnsr[\w.]*", re.IGNORECASE)
MANY_CENSORED = 10  # rows; a pattern in fewer may well be chance
_BLANK_SHARE = 0.2  # of the rows; an outcome is seldom truly unknown in more


class StatusCoding(NamedTuple):
    """How a status column was read, so that new data can be read in the same way."""

    censored: int = 0  # the number that means censored: 0, or 1 where events are 2
    levels: tuple[str, ...] = ()  # with competing risks: the level that means censored, then the causes
    values: tuple[str, ...] = ()  # with `censored=` and one kind of event: the censored value, then the event's

    @property
    def censored_label(self) -> str | None:
        """The value that means censored, unless it is just the 0 or FALSE of a plain status."""
        labels = self.levels or self.values
        if labels:
            return labels[0]
        return "1" if self.censored else None


def means_no_event(level: str) -> bool:
    return plain(level).strip("()") in _NO_EVENT


def check_censoring_flag(name: str, status: Vector, censored: str | None, in_formula: bool) -> None:
    """A column that marks the censored rows would be read as marking the events, and reverse every result.

    It is refused where the name leaves no doubt. That of a Series always leaves some, since `1 - d["CNSR"]` keeps it.
    Naming the `censored` value is no cure if there are several, one for each reason.
    """
    flag = re.sub(r"^(?:as\.)?factor\((.*)\)$", r"\1", name)
    is_plain = _MARKS_CENSORING.fullmatch(flag)
    if not (is_plain or _MAY_MARK_CENSORING.fullmatch(flag)) or (status.kind == "logical" and not in_formula):
        return
    levels = categorize(status).levels
    is_coded_as_r = set(levels) == {"1", "2"} and flag.casefold() != "cnsr"  # in which 1 does mean censored
    is_flag = status.kind in ("number", "logical") or {"0", "FALSE"}.intersection(levels)
    if not is_flag or is_coded_as_r or (censored is not None and len(levels) <= 2):
        return
    complaint = (
        f"the status, {flag}, seems by its name to mark the censored rows, but Surv takes 1 to mean an event. "
        f"Say which rows are events: Surv(time, {flag} == 0) if 0 means an event, as it does in ADaM's CNSR, "
        f"or else Surv(time, {flag} == 1)"
    )
    if is_plain and in_formula:
        raise InputError(complaint)
    warn(complaint)


def code_levels(name: str, status: Vector, censored: str | None, competing: bool) -> StatusCoding:
    """The coding of a status that has levels. It is of competing risks if it must be, or if it has several causes."""
    if censored is None:
        censored = _censoring_level(name, status)
    elif censored not in status.levels:
        _check_absent(name, status.levels, censored)
    causes = tuple(level for level in status.levels if level != censored)
    _check_spelling(name, censored, causes)
    if competing and not causes:
        raise InputError(f"the status, {name}, needs a level for censoring and one for each cause")
    if competing or len(causes) > 1:
        return StatusCoding(levels=(censored, *causes))
    return StatusCoding(values=(censored, *causes))


def _censoring_level(name: str, status: Vector) -> str:
    """The first level of an order that someone chose, or else the one that plainly means no event."""
    levels = status.levels
    obvious = [level for level in levels if means_no_event(level)]
    if status.chosen and obvious and obvious[0] != levels[0]:
        raise InputError(
            f"the status, {name}, has {levels[0]!r} as its first level, which would mean censored, but it also has "
            f"{obvious[0]!r}. Name the level that means censored, as in Surv(..., censored=level), "
            f"or rename {obvious[0]!r} if it is a cause"
        )
    if status.chosen:
        if not obvious and status.stored_order and is_in_order_met(status):
            warn(
                f"the status, {name}, has {levels[0]!r} as its first level, so that is taken to mean censored. But "
                "its levels are in the order of the rows, as polars and Arrow leave them, which may be no choice: "
                "name the level that means censored, as in Surv(..., censored=level)"
            )
        return levels[0]
    if len(obvious) == 1:
        return obvious[0]
    raise InputError(
        f"the status, {name}, has the levels {list_some(map(repr, levels)) or '(none)'}, and it is not clear which one "
        "means censored. Name it, as in Surv(..., censored=level). If nobody is censored, write censored=0"
    )


def _check_spelling(name: str, censored: str, causes: tuple[str, ...]) -> None:
    """Blank text, or a second spelling of a level, would pass for a cause of its own."""
    if not all(map(plain, causes)):
        raise InputError(
            f"the status, {name}, has blank text, which would count as an event. If a blank means censored, "
            "fill it in, or write censored=''; if the outcome is unknown, drop those rows"
        )
    twins = respelling((censored, *causes))
    if twins:
        raise InputError(f"the status, {name}, has both {twins[0]!r} and {twins[1]!r}: spell them alike")


def _check_absent(name: str, levels: tuple[str, ...], censored: str) -> None:
    """A censoring level that no row has is either a slip, or a way to say that nobody is censored."""
    if not means_no_event(censored) or any(map(means_no_event, levels)):
        raise InputError(
            f"censored={censored!r} is not a value of the status, {name}, which has {list_some(map(repr, levels))}. "
            "If nobody is censored, write censored=0"
        )
    if censored != "0":
        warn(f"no row of the status, {name}, is {censored!r}, so nobody is censored; to confirm it, write censored=0")


def check_blanks(name: str, blank: int, censored: int, events: int) -> None:
    """Catch a status that was left blank for the censored. `blank` counts the rows that have a time but no status."""
    if not blank or not events:
        return
    cure = (
        "If a blank means censored, fill it in, as with .fillna(0) or .fillna('censored'); "
        "if the outcome is unknown, drop those rows"
    )
    found = f"the status, {name}, is missing in {blank:,} of the rows that have a time"
    if not censored:
        complaint = f"{found}, and no row is censored, so only events would be left. {cure}"
        if blank >= MANY_CENSORED:
            raise InputError(complaint)
        warn(complaint)
    elif blank >= max(MANY_CENSORED, _BLANK_SHARE * (blank + censored + events)):
        warn(f"{found}, which are left out. {cure}")
