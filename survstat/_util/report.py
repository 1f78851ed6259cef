"""One renderer for every summary: text, HTML and LaTeX."""

from __future__ import annotations

import html
import math
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

_WIDTH = 100  # characters in a line of text
_WIDEST_NAME = 40  # in a sentence
_WIDEST_LABEL = 80  # of a table's row
_SMALL_SHARE = 0.01  # a number this far below its column's largest earns the column no more decimals
_MOST_DECIMALS = 8  # beyond this, or from _LARGEST_PLAIN on, a column has exponents
_LARGEST_PLAIN = 1e9
_LEAST_P = 2e-16  # the precision of a double, below which R too prints a bound
_LEAST_PLAIN_P = 1e-4
_LATEX = str.maketrans(
    {c: "\\" + c for c in "#$%&_{}"}
    | {c: "{" + c + "}" for c in "[]*"}  # these would be read as options of the preceding line break
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


def escape_latex(text: str) -> str:
    return text.translate(_LATEX)


def escape_html(text: str) -> str:
    return html.escape(text).replace("$", "<span>$</span>")  # notebooks typeset text between two $


def shorten(text: str, width: int) -> str:
    """`text` on one line of at most `width` characters. The middle goes, since a column's name ends in its level."""
    text = " ".join(text.split())
    half = (width - 3) // 2
    return text if len(text) <= width else f"{text[: width - 3 - half]}...{text[-half:]}"


def listing(names: Sequence[str], most: int = 5) -> str:
    """A few names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(shorten(name, _WIDEST_NAME) for name in names[:most]) + more


def format_each(values: np.ndarray, form: str) -> list[str]:
    """Numbers in a form such as "%.2f", with NA for those that are missing."""
    return ["NA" if math.isnan(value) else form % value for value in values.tolist()]


def format_column(values: np.ndarray, digits: int = 3) -> list[str]:
    """Numbers with equal decimals: enough for `digits` significant ones in all but those that are very small."""
    sizes = sorted(abs(value) for value in values.tolist() if value and math.isfinite(value))
    form = "%.0f"
    if sizes:
        decimals = digits - 1 - math.floor(math.log10(max(sizes[0], sizes[-1] * _SMALL_SHARE)))
        extreme = decimals > _MOST_DECIMALS or sizes[-1] >= _LARGEST_PLAIN
        form = f"%.{digits - 1}e" if extreme else f"%.{max(decimals, 0)}f"
    return format_each(values, form)


def format_estimates(values: np.ndarray, digits: int = 4) -> list[str]:
    """As `format_column`, for numbers in different units: none is rounded to less than two significant digits."""
    return [
        f"{value:#.{digits - 1}g}" if value and len(cell.replace(".", "").lstrip("-0")) < 2 else cell
        for value, cell in zip(values.tolist(), format_column(values, digits), strict=True)
    ]


def format_p(p: float) -> str:
    if math.isnan(p):
        return "NA"
    if p < _LEAST_P:
        return f"<{_LEAST_P:g}"
    return f"{p:.2g}" if p < _LEAST_PLAIN_P else f"{p:#.3g}"


def state_p(p: float) -> str:
    """As in "p = 0.03" or "p < 2e-16"."""
    text = format_p(p)
    return f"p < {text[1:]}" if text[0] == "<" else f"p = {text}"


@dataclass(frozen=True, eq=False)
class Sheet:
    """Columns of numbers or of text, with a label for each row.

    It stands in for a DataFrame, which takes longer to make and to read than a whole summary takes to print.
    """

    columns: dict[str, Any]
    index: Sequence[Any]
    index_name: str | None = None

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, heading: str) -> Any:
        return self.columns[heading]

    def take(self, rows: slice | np.ndarray) -> Sheet:
        """Some rows of columns that are arrays."""
        index = self.index[rows] if isinstance(rows, slice) else [self.index[i] for i in rows.tolist()]
        return Sheet({heading: column[rows] for heading, column in self.columns.items()}, index, self.index_name)

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns, pd.Index(self.index, name=self.index_name), copy=True)


def _stubs(cells: Sheet) -> list[str]:
    return [shorten(str(label), _WIDEST_LABEL) for label in cells.index]


def _text_table(cells: Sheet) -> str:
    stubs = _stubs(cells)
    headings = [heading.split("\n") for heading in cells.columns]
    widths = [max(map(len, [*lines, *cells[name]])) for lines, name in zip(headings, cells.columns, strict=True)]
    form = "  ".join([f"%-{max(map(len, stubs))}s", *(f"%{width}s" for width in widths)])
    head = [form % line for line in zip_longest([], *headings, fillvalue="")]
    return "\n".join([*head, "-" * len(head[0]), *map(form.__mod__, zip(stubs, *cells.columns.values(), strict=True))])


def fill(text: str, label: str = "") -> str:
    """`text` in lines that fit, to the right of `label`."""
    return textwrap.fill(text, _WIDTH, initial_indent=label, subsequent_indent=" " * len(label))


def _fill_clauses(text: str, label: str) -> str:
    """As `fill`, but a line ends at a semicolon if it can."""
    lines: list[str] = []
    for clause in re.split("(?<=;) ", text):
        if lines and len(label) + len(f"{lines[-1]} {clause}") <= _WIDTH:
            lines[-1] += f" {clause}"
        else:
            lines.append(clause)
    return "\n".join(fill(line, " " * len(label) if k else label) for k, line in enumerate(lines))


def _table(cells: Sheet, escape: Callable[[str], str]) -> Any:
    """A statsmodels table. It escapes nothing in HTML and only some LaTeX, so it is given finished text."""
    from statsmodels.iolib.table import SimpleTable

    return SimpleTable(
        [[escape(cell) for cell in row] for row in zip(*cells.columns.values(), strict=True)],
        [escape(name) for name in cells.columns],
        [escape(stub) for stub in _stubs(cells)],
        ltx_fmt={"replacements": {}, "data_aligns": "r", "header_align": "r", "stub": "%s"},
    )


class Summary:
    """What `fit.summary()` returns. It prints as text, shows as HTML in a notebook, and has `as_latex()`.

    Parameters
    ----------
    title : str
        The kind of model.
    facts : dict of str
        Labelled lines.
    tables : sequence of Sheet
        Formatted cells.
    notes : sequence of str
        Paragraphs below the tables.
    **frames
        The same figures as numbers. Each becomes an attribute, and a `Sheet` a DataFrame when first read.

    See Also
    --------
    Fit.summary : Makes one.

    Examples
    --------
    >>> import survstat as ss
    >>> summary = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung")).summary()
    >>> summary.facts["Rows"]
    '228 used'
    """

    def __init__(
        self,
        title: str,
        facts: dict[str, str],
        tables: Sequence[Sheet] = (),
        notes: Sequence[str] = (),
        **frames: Any,
    ) -> None:
        self.title = title
        self.facts = facts
        self.notes = list(notes)
        self._tables = [table for table in tables if len(table)]
        self._sheets = {name: value for name, value in frames.items() if isinstance(value, Sheet)}
        vars(self).update({name: value for name, value in frames.items() if name not in self._sheets})

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_sheets", ()):
            known = sorted(each for each in {*vars(self), *vars(self).get("_sheets", ())} if not each.startswith("_"))
            raise AttributeError(f"this summary has no attribute {name!r}, but has {', '.join(known)}")
        return vars(self).setdefault(name, self._sheets[name].frame())

    def __dir__(self) -> set[str]:
        return {*super().__dir__(), *self._sheets}

    def as_text(self) -> str:
        """The summary as it prints.

        Returns
        -------
        str

        Examples
        --------
        >>> import survstat as ss
        >>> print(ss.Summary("A model", {"Rows": "20 used"}).as_text())
        A model
        <BLANKLINE>
        Rows: 20 used
        """
        indent = max(map(len, self.facts), default=0) + 2
        facts = [_fill_clauses(value, f"{label}:".ljust(indent)) for label, value in self.facts.items()]
        tables = map(_text_table, self._tables)
        notes = map(fill, self.notes)
        return "\n\n".join(filter(None, [self.title, "\n".join(facts), *tables, "\n".join(notes)]))

    def as_html(self) -> str:
        """The summary as a notebook shows it. Names from the data are escaped.

        Returns
        -------
        str
            A `div` element.

        Examples
        --------
        >>> import survstat as ss
        >>> "age &lt; 60" in ss.Summary("A model", {"Subset": "age < 60"}).as_html()
        True
        """
        left = 'style="text-align: left"'
        facts = "".join(
            f"<tr><th {left}>{escape_html(k)}</th><td {left}>{escape_html(v)}</td></tr>" for k, v in self.facts.items()
        )
        parts = [f"<p><strong>{escape_html(self.title)}</strong></p>", f"<table>{facts}</table>"]
        parts += [_table(table, escape_html).as_html() for table in self._tables]
        parts += [f"<p>{escape_html(note)}</p>" for note in self.notes]
        return "\n".join(['<div class="survstat tex2jax_ignore mathjax_ignore">', *parts, "</div>"])

    def as_latex(self) -> str:
        """The summary for a LaTeX document. Names from the data are escaped.

        Returns
        -------
        str
            A fragment, which needs the booktabs package.

        Examples
        --------
        >>> import survstat as ss
        >>> "tabular" in ss.Summary("A model", {"Rows": "20 used"}).as_latex()
        True
        """
        facts = "".join(f"{escape_latex(label)} & {escape_latex(value)} \\\\\n" for label, value in self.facts.items())
        parts = [rf"\noindent\textbf{{{escape_latex(self.title)}}}"]
        parts += ["\\noindent\\begin{tabular}{lp{0.7\\linewidth}}\n" + facts + r"\end{tabular}"]
        parts += [_table(table, escape_latex).as_latex_tabular() for table in self._tables]
        return "\n\n".join([*parts, *map(escape_latex, self.notes)])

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
