"""One renderer for every summary: text, HTML and LaTeX."""

from __future__ import annotations

import html
import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

_WIDTH = 100
_LATEX = str.maketrans(
    {c: "\\" + c for c in "#$%&_{}"}
    | {c: "{" + c + "}" for c in "[]*"}  # these would be read as options of the preceding line break
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


def _latex(text: str) -> str:
    return text.translate(_LATEX)


def shorten(text: str, width: int) -> str:
    """`text` on one line of at most `width` characters. The middle goes, since a column's name ends in its level."""
    text, half = " ".join(text.split()), (width - 3) // 2
    return text if len(text) <= width else f"{text[: width - 3 - half]}...{text[-half:]}"


def listing(names: Sequence[str], most: int = 5) -> str:
    """A few names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(shorten(name, 40) for name in names[:most]) + more


def format_column(values: np.ndarray, digits: int = 3) -> list[str]:
    """Numbers with equal decimals: enough for `digits` significant ones in all but those that are very small."""
    sizes = [abs(value) for value in values.tolist() if value and math.isfinite(value)]
    form = "%.0f"
    if sizes:
        decimals = digits - 1 - math.floor(math.log10(max(min(sizes), max(sizes) / 100)))
        form = f"%.{digits - 1}e" if decimals > 8 or max(sizes) >= 1e9 else f"%.{max(decimals, 0)}f"
    return [form % value if value == value else "NA" for value in values.tolist()]


def format_p(p: float) -> str:
    return "NA" if math.isnan(p) else "<2e-16" if p < 2e-16 else f"{p:.2g}" if p < 1e-4 else f"{p:#.3g}"


def _table(cells: pd.DataFrame, escape: Callable[[str], str]) -> Any:
    """A statsmodels table. It escapes nothing in HTML and only some LaTeX, so it is given finished text."""
    from statsmodels.iolib.table import SimpleTable

    return SimpleTable(
        [[escape(cell) for cell in row] for row in cells.to_numpy()],
        [escape(str(name)) for name in cells.columns],
        [escape(shorten(str(name), 80)) for name in cells.index],
        txt_fmt={"table_dec_above": None, "table_dec_below": None, "colsep": "  ", "header_align": "r"},
        ltx_fmt={"replacements": {}, "data_aligns": "r", "header_align": "r", "stub": "%s"},
    )


class Summary:
    """What `fit.summary()` returns. It prints as text, shows as HTML in a notebook, and has `as_latex()`.

    Args:
        title: The kind of model.
        facts: Labelled lines.
        tables: Frames of formatted cells.
        notes: Paragraphs below the tables.
        frames: The same figures as numbers. Each becomes an attribute.
    """

    def __init__(
        self,
        title: str,
        facts: dict[str, str],
        tables: Sequence[pd.DataFrame] = (),
        notes: Sequence[str] = (),
        **frames: Any,
    ) -> None:
        self.title, self.facts, self.notes = title, facts, list(notes)
        self._tables = [table for table in tables if len(table)]
        vars(self).update(frames)

    def as_text(self) -> str:
        indent = max(map(len, self.facts), default=0) + 2
        facts = [
            textwrap.fill(value, _WIDTH, initial_indent=f"{label}:".ljust(indent), subsequent_indent=" " * indent)
            for label, value in self.facts.items()
        ]
        tables = [_table(table, str).as_text().strip("\n") for table in self._tables]
        notes = [textwrap.fill(note, _WIDTH) for note in self.notes]
        return "\n\n".join(filter(None, [self.title, "\n".join(facts), *tables, "\n".join(notes)]))

    def as_html(self) -> str:
        def escape(text: str) -> str:
            return html.escape(text).replace("$", "<span>$</span>")  # notebooks typeset text between two $

        left = 'style="text-align: left"'
        facts = "".join(
            f"<tr><th {left}>{escape(k)}</th><td {left}>{escape(v)}</td></tr>" for k, v in self.facts.items()
        )
        parts = [f"<p><strong>{escape(self.title)}</strong></p>", f"<table>{facts}</table>"]
        parts += [_table(table, escape).as_html() for table in self._tables]
        parts += [f"<p>{escape(note)}</p>" for note in self.notes]
        return "\n".join(['<div class="survstat tex2jax_ignore mathjax_ignore">', *parts, "</div>"])

    def as_latex(self) -> str:
        """A LaTeX fragment, which needs the booktabs package."""
        facts = "".join(f"{_latex(label)} & {_latex(value)} \\\\\n" for label, value in self.facts.items())
        parts = [rf"\noindent\textbf{{{_latex(self.title)}}}"]
        parts += ["\\noindent\\begin{tabular}{lp{0.7\\linewidth}}\n" + facts + r"\end{tabular}"]
        parts += [_table(table, _latex).as_latex_tabular() for table in self._tables]
        return "\n\n".join([*parts, *map(_latex, self.notes)])

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


class Reported(ABC):
    """A result that prints, and shows in a notebook, as its summary."""

    @abstractmethod
    def summary(self) -> Summary: ...

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
