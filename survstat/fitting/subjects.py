"""The arguments `id` and `cluster` of a regression, which tie its rows together."""

from dataclasses import replace

import numpy as np

from survstat._util.arguments import has_fractions
from survstat._util.errors import InputError
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import Factor
from survstat.data.surv import Surv
from survstat.fitting.frames import Frames
from survstat.formula import ModelFrame

# As in R, and as with cluster() in the formula, a row that lacks either is dropped.
CLUSTER = {"cluster": RowArgument(missing="drop", role="cluster")}
ID_AND_CLUSTER = {"id": RowArgument(missing="drop", role="subject"), **CLUSTER}


def has_recurrent_events(y: Surv, subject: Factor) -> bool:
    """Whether any subject, or cluster, has several events."""
    return bool(np.bincount(subject.codes[y.event], minlength=1).max() > 1)


def cluster_by_subject(frame: ModelFrame, robust: bool | None, default: bool = False) -> ModelFrame:
    """The frame with its subjects as clusters, if it has no others and the variance is to be robust.

    Unless `robust` says, it is if a subject has several events, if weights are not whole, or by the fitter's `default`.
    """
    subject = frame.factor("id")
    if subject is None or frame.cluster is not None:
        return frame
    if robust is None:
        robust = default or has_recurrent_events(frame.y, subject) or has_fractions(frame.weights)
    return replace(frame, cluster=subject) if robust else frame


def with_subjects(frames: Frames, subject: object, robust: bool | None, default: bool = False) -> Frames:
    """`cluster_by_subject` for a fitter that takes Dask. `subject` is its argument `id`."""
    if subject is None:
        return frames
    if not frames.parts.in_memory:
        raise InputError("id= is not supported with a Dask DataFrame: for a robust variance by subject, give cluster=")
    return Frames(cluster_by_subject(frames.parts.block, robust, default))
