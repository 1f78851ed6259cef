"""What the plots of a survfit share, with one cause or several: options, steps, legend and numbers at risk."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import choice, flag
from survstat._util.errors import InputError
from survstat._util.report import shorten
from survstat.data.columns import label
from survstat.models.survfit.fit import SurvFit
from survstat.models.survfit.groups import Groups, as_number
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.risk import RiskTable
from survstat.plots.curves import read_colours
from survstat.plots.style import HEIGHT, legend, prepare, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BANDS = 4  # lines that get bands by default: more overlap too much to be read
MOST_IN_TABLE = 8  # groups that get numbers at risk by default: more would be taller than the curves
MOST_NAMED = 28  # lines: seven colours by four kinds of dash
MOST_DRAWN = 500  # lines: more would only darken the picture
_RESOLUTION = 2000  # of each axis: steps closer than this are drawn as one
_LINE = 13  # points between rows of the table
_WIDEST_NAME = 80  # characters
_WIDEST_BESIDE = 20  # characters: a longer name goes above its numbers at risk, where it takes no room from the curves
_LEGEND_WIDTH = 32  # characters in a line
_NOTE_WIDTH = 56  # likewise, which leaves room for a ratio and its limits
_ANSWERS = frozenset({"true", "false", "yes", "no", "y", "n"})  # levels that mean nothing without their variable
_COUNTED = ("censored", "events")

Labels = Sequence[str] | Mapping[Any, str] | None


def group_names(groups: Groups, labels: Labels) -> list[str]:
    """The user's names for the groups, or else their levels."""
    if labels is not None and not isinstance(labels, Mapping):
        names = [str(name) for name in np.atleast_1d(labels)]
        if len(names) != len(groups):
            raise InputError(f"labels must have one label for each of the {len(groups)} groups, or be a mapping")
        return names
    parts = _default_parts(groups)
    whole = {}
    given = labels or {}
    for g, key in groups.matches("labels", given):
        if label(key) in groups.levels[g] and len(parts[g]) > 1:
            parts[g][groups.levels[g].index(label(key))] = str(given[key])
        else:
            whole[g] = str(given[key])
    return [whole.get(g, ", ".join(own)) for g, own in enumerate(parts)]


def _default_parts(groups: Groups) -> list[list[str]]:
    """Each group's levels. Words stand alone, but numbers and answers follow their variable's name."""
    has_crossed_strata = any(name.startswith("strata(") and "," in name for name in groups.variables)
    if has_crossed_strata or any(len(levels) != len(groups.variables) for levels in groups.levels):
        return [[text.rstrip()] for text in groups.labels]
    parts = [list(levels) for levels in groups.levels]
    for j, variable in enumerate(groups.variables):
        if not all(_is_words(own[j]) for own in parts):
            name = variable[len("strata(") : -1] if variable.startswith("strata(") else variable
            for own in parts:
                own[j] = f"{name}={own[j]}"
    return parts


def _is_words(level: str) -> bool:
    """Whether it means something by itself, as "Placebo" and "10 mg" do."""
    return any(map(str.isalpha, level)) and as_number(level) is None and level.casefold() not in _ANSWERS


def group_colours(groups: Groups, color: Any) -> list[Any]:
    colours = [series_style(g)["color"] for g in range(len(groups))]
    if color is None:
        return colours
    return read_colours(groups.each("color", color, colours) if isinstance(color, Mapping) else color, len(groups))


def group_styles(groups: Groups, color: Any, linestyle: Any) -> list[dict[str, Any]]:
    """Each group's colour and dashes. By default dashes tell groups apart only where the default colours run out."""
    from matplotlib.lines import Line2D

    count = len(groups)
    dashes = [series_style(g)["linestyle"] if color is None else "-" for g in range(count)]
    if isinstance(linestyle, Mapping):
        dashes = groups.each("linestyle", linestyle, dashes)
    elif linestyle is not None:
        dashes = [linestyle] * count if isinstance(linestyle, str) or not np.iterable(linestyle) else list(linestyle)
    try:
        styles = [{"color": c, "linestyle": d} for c, d in zip(group_colours(groups, color), dashes, strict=True)]
        for style in styles[:MOST_NAMED]:
            Line2D([], [], **style)
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(f"linestyle must be one such as '--', or one for each of the {count} groups") from None
    return styles


def read_risk_table(risk_table: Any, default: bool) -> str | None:
    """What the table has: nothing, only the numbers "at risk", or one of `_COUNTED` beside them."""
    if isinstance(risk_table, str):
        return choice("risk_table", risk_table, _COUNTED)
    return "at risk" if flag_or("risk_table", risk_table, default) else None


def flag_or(name: str, value: Any, default: bool) -> bool:
    return default if value is None else flag(name, value)


def wants_bands(fit: SurvFit, conf_int: Any, default: bool) -> bool:
    if conf_int and fit.conf_type == "none":
        raise InputError("conf_int needs confidence limits, but the fit has conf_type='none'")
    return flag_or("conf_int", conf_int, default and fit.conf_type != "none")


def _are_stacked(names: Sequence[str]) -> bool:
    return any(len(name) > _WIDEST_BESIDE for name in names)


def time_axes(ax: Axes | None, ylabel: str, tabled: Sequence[str]) -> Axes:
    """With room below for the numbers at risk in the groups of these names."""
    lines = len(tabled) * (2 if _are_stacked(tabled) else 1)
    height = HEIGHT + ((lines + 1.5) * _LINE / 72 if tabled else 0)
    is_new = ax is None
    ax = prepare(ax, "Time", ylabel, height)
    if is_new:  # about where the layout will put it, which `draw_legend` must know
        ax.set_position((0.14, 1 - 0.87 * HEIGHT / height, 0.84, 0.85 * HEIGHT / height))
        ax.set_in_layout(True)
    return ax


def visible_steps(times: np.ndarray, values: np.ndarray, span: np.ndarray, fun: str) -> tuple[np.ndarray, np.ndarray]:
    """One group's steps, less those that nobody could tell from the next."""
    if len(times) > 2 * _RESOLUTION:
        x, (low, high) = (np.log(np.maximum(t, 1e-300)) if fun == "cloglog" else t for t in (times, span))
        column = np.clip(np.floor((x - low) / (high - low) * _RESOLUTION), -1, _RESOLUTION + 1)
        kept = np.concatenate([[True], column[1:-1] != column[2:], [True]])
        return times[kept], values[:, kept]
    return times, values


def time_span(table: RiskTable, origin: float, linear: bool, ticks: np.ndarray | None) -> np.ndarray:
    last = max(table.last_times.max(), -np.inf if ticks is None else ticks[-1])
    if linear:
        first = origin if table.entered is None else max(origin, table.entered.times.min())
        return np.array([first, last + (0.02 * (last - first) or 1)])
    events = table.times[(table.n_event > 0) & (table.times > 0)]
    if not len(events):
        raise InputError("fun='cloglog' needs events at positive times")
    return np.array([events.min() / 1.2, last * 1.2])


def draw_legend(ax: Axes, lines: Sequence[Any]) -> None:
    """Inside the axes if there is a place where it covers no line, and otherwise beside them."""
    from survstat.plots.following import crosses, outlines

    for beside in (False, True) if len(lines) <= MOST_IN_TABLE else (True,):
        legend(ax, lines, beside=beside)
        box = ax.get_legend()
        assert box is not None
        for text, line in zip(box.get_texts(), lines, strict=True):
            text.set_text(textwrap.fill(shorten(line.get_label(), _WIDEST_NAME), _LEGEND_WIDTH))
            if len(lines) > MOST_BANDS or _are_stacked([each.get_label() for each in lines]):
                text.set_fontsize("small")
        extent = box.get_window_extent()
        if extent.height < ax.bbox.height and not crosses(outlines(ax), extent):
            return


def write_note(ax: Axes, lines: Sequence[str]) -> None:
    """Such as a p-value, where it covers neither a line nor the legend."""
    from survstat.plots.following import Note

    if lines:
        Note(ax, "\n".join(_wrapped(line) for line in lines))


def _wrapped(line: str) -> str:
    """What follows the last colon is a figure with its limits, which stays on one line."""
    words, colon, figure = line.rpartition(": ") if ": " in line else (line, "", "")
    return textwrap.fill(shorten(words, 2 * _WIDEST_NAME), _NOTE_WIDTH, subsequent_indent="  ") + colon + figure


def draw_risk_table(ax: Axes, table: RiskTable, names: Sequence[str], colours: Sequence[Any], content: str) -> None:
    """Below the ticks of the time axis, wherever those come to be. `content` is from `read_risk_table`."""
    from survstat.plots.following import TickTable

    counts = {"censored": table.n_censor, "events": table.n_event}.get(content)
    heading = "Number at risk" if counts is None else f"Number at risk ({content})"
    names = [shorten(name, _WIDEST_NAME) for name in names]
    TickTable(ax, heading, names, colours, partial(_cells, table, counts), _are_stacked(names))


def _cells(table: RiskTable, counts: np.ndarray | None, times: np.ndarray) -> list[list[str]]:
    """`counts` are totalled up to just before each time, since whoever leaves at that time is still at risk then."""
    at_risk = table.at_risk(times)
    if counts is None:
        return [[f"{n:,.0f}" for n in row] for row in at_risk]
    step = table.search(times, "left") - 1
    totals = np.where(step >= table.starts[:-1, None], running_sum(counts, table.starts)[step], 0)
    return [[f"{n:,.0f} ({total:,.0f})" for n, total in row] for row in np.stack([at_risk, totals], axis=-1)]
