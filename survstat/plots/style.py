"""The look that all plots share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.errors import InputError
from survstat._util.report import shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette for colour-blind readers, without its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", ":", "-.")
MARKERS = "os^Dv"
GREY = "#666666"
WIDTH = 6.8  # inches: the text width of a page
HEIGHT = 4.2
_LEGEND_ROWS = 17  # a legend with this many entries would be taller than the axes, so it gets another column


def series_style(i: int) -> dict[str, Any]:
    """The colour and dashes of the i-th line."""
    return {"color": COLOURS[i % len(COLOURS)], "linestyle": DASHES[i // len(COLOURS) % len(DASHES)]}


def prepare(ax: Axes | None, xlabel: str, ylabel: str, height: float = HEIGHT) -> Axes:
    """`ax`, or the axes of a new figure, with labels."""
    from matplotlib.axes import Axes

    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(WIDTH, height), layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise InputError(f"ax must be a matplotlib Axes, not {type(ax).__name__}")
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax


def panels(ax: Any, count: int, cure: str = "") -> list[Axes | None]:
    """What to `prepare` for each of some terms: the user's `ax`, or else those of a new figure."""
    if ax is None and count > 1:
        import matplotlib.pyplot as plt

        across = 2 if count in (2, 4) else 3
        down = -(-count // across)
        figure = plt.figure(figsize=(3.4 * across, 2.9 * down), layout="constrained")
        return [figure.add_subplot(down, across, i + 1) for i in range(count)]
    given = np.asarray(ax, dtype=object).ravel().tolist()
    if len(given) != count:
        raise InputError(f"ax must have one Axes for each of the {count} terms{cure}")
    return given


def legend(ax: Axes, lines: Sequence[Any], title: str | None = None, beside: bool = True) -> None:
    """A legend: beside the axes, where it covers no line, if the figure's layout will make room for it there."""
    beside = beside and ax.figure.figure.get_layout_engine() is not None
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0} if beside else {}
    labels = [shorten(line.get_label(), 40) for line in lines]
    columns = 1 + len(lines) // _LEGEND_ROWS
    box = ax.legend(lines, labels, title=title, frameon=False, alignment="left", ncols=columns, **place)
    as_typed([*box.get_texts(), box.get_title()])


def as_typed(texts: Sequence[Any]) -> None:
    """Keep matplotlib from reading the user's words as TeX."""
    for text in texts:
        text.set(parse_math=False, usetex=False)


def shade(ax: Axes, x: Any, lower: Any, upper: Any, colour: Any, steps: bool = False, alpha: float = 0.18) -> None:
    """A confidence band."""
    if steps:  # matplotlib's own steps lose the one before a missing limit, as where a curve reaches 0
        x = np.repeat(x, 2)[1:]
        lower = np.repeat(lower, 2)[:-1]
        upper = np.repeat(upper, 2)[:-1]
    ax.fill_between(x, lower, upper, color=colour, alpha=alpha, linewidth=0)


def name_rows(ax: Axes, names: Sequence[str]) -> range:
    """Make the vertical axis a list of names, from the top down, and return their positions."""
    rows = range(len(names))
    ax.set_yticks(rows, [shorten(name, 40) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    as_typed(ax.get_yticklabels())
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    return rows
