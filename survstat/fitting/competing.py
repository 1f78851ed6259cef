"""The check of rows for a model of one cause's cumulative incidence."""

import numpy as np

from survstat._util.errors import InputError
from survstat.curves.arguments import cause_position
from survstat.data.rows import Rows, codes_of
from survstat.fitting.multistate import StateRows
from survstat.fitting.transitions import refuse_multistate


def check_competing_risks(rows: Rows, model: str, cause: object) -> tuple[int, int]:
    """Refuse all but competing risks. Returns the position of `cause`, by default the first, and its events."""
    y = rows.y
    if y.cause is None:
        raise InputError(
            f"{model} needs a categorical status, such as factor({y.status_name}) for the codes 0, 1, 2, ..., "
            "of which 0 means censored"
        )
    subject = rows.factor("id")
    if subject is None:
        refuse_multistate(y, model, codes_of(rows.cluster))
    elif y.entry is not None:
        after_event = StateRows.of(rows, model, allow_gaps=True).source > 0
        if after_event.any():
            name = subject.levels[subject.codes[after_event.argmax()]]
            raise InputError(f"id {name} has rows after an event, but {model} needs each subject's to end at the first")
    k = 0 if cause is None else cause_position(cause, y.causes)
    count = int(np.count_nonzero(y.cause == k + 1))
    if not count:
        raise InputError(f"{model} needs events of its cause, but no row used has {y.status_name} == {y.causes[k]!r}")
    return k, count
