"""The rows of a fit as a fitter sees them, whether they are in memory or in the partitions of a Dask DataFrame."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from survstat._util.arguments import is_dask
from survstat._util.shards import Shards
from survstat.data.rows import Rows
from survstat.formula import Design, ModelFrame
from survstat.formula.frame import read_frame
from survstat.formula.options import FrameOptions
from survstat.linear.standardise import check_magnitude
from survstat.results.counts import Counts
from survstat.results.fit import Fit

T = TypeVar("T")
F = TypeVar("F", bound=Fit)


class Frames:
    """A model frame in shards. This class is for data in memory; `distributed.frames.DaskFrames` is for Dask.

    Attributes
    ----------
    parts : Shards of ModelFrame
        The frames, none empty.
    design : Design
    counts : Counts
    training : Rows or None
        What the fit keeps of them, which on Dask is nothing.
    """

    def __init__(self, frame: ModelFrame) -> None:
        self.parts = Shards(frame)
        self.design = frame.design
        self.counts = Counts.of(frame)
        self.training: Rows | None = frame.detached()

    def sample(self, balanced: bool = False) -> Shards[ModelFrame]:
        """One frame that stands for all: every row if they are few, and always those with the extreme responses.

        A `balanced` one has plenty of events however rare they are, and weights that make up for it.
        """
        return self.parts

    def ask(self, task: Callable[..., T], *arguments: Any, balanced: bool = False) -> T:
        """task(sample, *arguments)."""
        return self.sample(balanced).sum(task, *arguments)

    def only(self, choose: Callable[[ModelFrame], np.ndarray]) -> "Frames | None":
        """The rows at the positions choose(frame) in each frame, or None if there are none."""
        frame = self.parts.block
        positions = choose(frame)
        return Frames(frame.take(positions)) if len(positions) else None

    def redesigned(self, design: Design, change: Callable[[ModelFrame], ModelFrame]) -> "Frames":
        """The same rows under another `design`, to which change(frame) brings each frame."""
        return Frames(change(self.parts.block))

    def _magnitudes(self) -> list[np.ndarray]:
        return magnitudes(self.parts.block)

    def check_magnitude(self) -> None:
        """Refuse a column, of any of the formulas, whose squares could overflow."""
        for sizes, design in zip(self._magnitudes(), (self.design, *self.design.extra.values()), strict=True):
            check_magnitude(sizes[None], design.names)

    def means(self) -> np.ndarray:
        """Those of the formula's columns."""
        return self.parts.block.matrix.means()

    def finish(self, fit: F) -> F:
        """`fit`, with what it could not work out later from its `training`."""
        return fit


def magnitudes(frame: ModelFrame) -> list[np.ndarray]:
    """The largest absolute value in each column, for the formula and then for each further one."""
    return [frame.magnitudes(), *(frame.with_x(x).magnitudes() for x in frame.extra.values())]


@contextmanager
def open_frames(formula: str, data: Any, options: FrameOptions, n_jobs: int | None = None) -> Iterator[Frames]:
    """As `read_frame`, for a fitter that also takes a Dask DataFrame."""
    if not is_dask(data):
        yield Frames(read_frame(formula, data, options))
        return
    from survstat.distributed.frames import read_partitions

    with read_partitions(formula, data, options, n_jobs) as frames:
        yield frames
