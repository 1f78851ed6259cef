"""Numbers and tables as a journal prints them."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from survstat._util.extras import require
from survstat._util.report import escape_html, escape_latex, fill

_LEAST_P = 0.001
_ROUGH_P = 0.1  # from here up, a third decimal says nothing
_MOST_DECIMALS = 6
_WHOLE = 100  # a number so large, or so uncertain, needs no decimals
_LARGEST_PLAIN = 1e6
_WIDEST_TEXT = 120  # characters: a wide terminal
_FONT = "Arial"
_FONT_SIZE = 9  # points, as are the widths below
_CHARACTER = 5.3  # a little more than that font's digit
_PADDING = 13  # of a cell in Word, on both sides together
_TWO_LINES = 0.7  # the share of an interval's width in which it takes two lines
_LEAST_LABEL = 90  # the room that long labels get, even if the page must be turned for it
_RULE = "1px solid currentColor"


def format_p_value(p: float) -> str:
    """As in "0.42", "0.031" and "<0.001". One that is missing is blank."""
    if math.isnan(p):
        return ""
    if p < _LEAST_P:
        return f"<{_LEAST_P}"
    return f"{p:.3f}" if p < _ROUGH_P else f"{p:.2f}" if p <= 0.99 else ">0.99"


def format_interval(estimate: float, lower: float, upper: float, digits: int = 2) -> str:
    """As in "0.59 (0.42, 0.82)". It has more than `digits` decimals if fewer would hide its width."""
    if math.isnan(estimate):
        return ""
    values = (estimate, lower, upper)
    gap = (upper - lower) / 2
    if gap > 0 and math.isfinite(gap):
        digits = max(digits, min(math.ceil(-math.log10(gap)), _MOST_DECIMALS))
    if min(estimate - lower, upper - estimate) >= _WHOLE:
        digits = 0
    return "{} ({}, {})".format(*(_format_figure(value, digits) for value in values))


def _format_figure(value: float, decimals: int) -> str:
    """Nothing but 0 is rounded to 0, and no decimals follow three whole digits."""
    size = abs(value)
    if not math.isfinite(value):
        return "NA" if math.isnan(value) else f"{value}".replace("i", "I")
    if size >= _LARGEST_PLAIN or 0 < size < 10.0**-decimals / 2:
        return f"{value:.1g}"
    return f"{value:.{0 if size >= _WHOLE else decimals}f}"


class PaperRow(NamedTuple):
    label: str
    cells: Sequence[str]
    depth: int = 0
    is_heading: bool = False


class PaperTable(NamedTuple):
    """Finished text. `groups` has the heading that spans each run of columns, which may be blank, and their own."""

    groups: Sequence[tuple[str, Sequence[str]]]
    rows: Sequence[PaperRow]
    note: str

    @property
    def headings(self) -> list[str]:
        return [heading for _, headings in self.groups for heading in headings]

    @property
    def spans(self) -> list[tuple[str, range]]:
        """Each spanning heading, and the positions of its columns among the cells. There are none if all are blank."""
        spans = []
        start = 0
        for name, headings in self.groups:
            spans.append((_plain(name), range(start, start + len(headings))))
            start += len(headings)
        return spans if any(name for name, _ in spans) else []

    def take(self, groups: range) -> PaperTable:
        """The table of a run of its groups."""
        edges = [0, *accumulate(len(headings) for _, headings in self.groups)]
        rows = [row._replace(cells=row.cells[edges[groups.start] : edges[groups.stop]]) for row in self.rows]
        return PaperTable(self.groups[groups.start : groups.stop], rows, self.note)


def _plain(text: str) -> str:
    """On one line, and without the control characters that XML and TeX forbid."""
    return " ".join(re.sub("[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]", " ", text).split())


def as_text(table: PaperTable) -> str:
    """A table that is too wide for a screen goes on below itself."""
    parts = [table.take(groups) for groups in _runs_that_fit(table)]
    return "\n\n".join(map(_text_grid, parts)) + "\n" + fill(_plain(table.note))


def _runs_that_fit(table: PaperTable) -> list[range]:
    """The positions of the groups in each part."""
    runs = [range(1)]
    for k in range(1, len(table.groups)):
        longer = range(runs[-1].start, k + 1)
        is_beside_counts = k == 1 and not table.groups[0][0]
        if is_beside_counts or max(map(len, _text_grid(table.take(longer)).splitlines())) <= _WIDEST_TEXT:
            runs[-1] = longer
        else:
            runs.append(range(k, k + 1))
    return runs


def _text_grid(table: PaperTable) -> str:
    labels = ["  " * row.depth + _plain(row.label) for row in table.rows]
    stub = max(map(len, labels))
    grid = [table.headings, *(row.cells for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    spanning = []
    for name, span in table.spans:
        room = sum(widths[j] + 2 for j in span) - 2
        widths[span.start] += max(len(name) - room, 0)
        spanning.append(f" {name} ".center(room, "-") if name and len(name) + 4 <= room else name.center(room))

    def line(label: str, cells: Sequence[str]) -> str:
        return "  ".join([label.ljust(stub), *map(str.rjust, cells, widths)]).rstrip()

    head = ["  ".join([" " * stub, *spanning]).rstrip()] if spanning else []
    rule = "-" * (stub + sum(widths) + 2 * len(widths))
    body = map(line, labels, grid[1:])
    return "\n".join([*head, line("", table.headings), rule, *body, rule])


def as_html(table: PaperTable) -> str:
    def cell(tag: str, text: str, style: str = "", columns: int = 1) -> str:
        span = f' colspan="{columns}"' if columns > 1 else ""
        return f'<{tag}{span} style="padding: 0.2em 0.6em; {style}">{escape_html(_plain(text))}</{tag}>'

    def line(cells: Sequence[str]) -> str:
        return f"<tr>{''.join(cells)}</tr>"

    right = "text-align: right; white-space: nowrap"
    spanning = [
        cell("th", name, f"text-align: center; border-bottom: {_RULE if name else 'none'}", len(span))
        for name, span in table.spans
    ]
    head = [line([cell("th", ""), *spanning])] if spanning else []
    head.append(line([cell("th", heading, right) for heading in ["", *table.headings]]))
    body = []
    for row in table.rows:
        weight = "bold" if row.is_heading else "normal"
        label = cell("th", row.label, f"text-align: left; font-weight: {weight}; padding-left: {0.6 + row.depth}em")
        body.append(line([label, *(cell("td", text, right) for text in row.cells)]))
    note = cell("td", table.note, "text-align: left; font-size: smaller; max-width: 0", len(table.headings) + 1)
    return "\n".join(
        [
            '<table class="survstat tex2jax_ignore mathjax_ignore" style="border-collapse: collapse">',
            *(f'<thead style="border-top: {_RULE}; border-bottom: {_RULE}">', *head, "</thead>"),
            *(f'<tbody style="border-bottom: {_RULE}">', *body, "</tbody>"),
            f"<tfoot>{line([note])}</tfoot>",
            "</table>",
        ]
    )


def as_latex(table: PaperTable) -> str:
    def escape(text: str) -> str:
        return escape_latex(_plain(text)).replace("\N{MULTIPLICATION SIGN}", r"$\times$")

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    lines = [rf"\noindent\begin{{tabular}}{{l{'r' * len(table.headings)}}}", r"\toprule"]
    if spans := table.spans:
        lines.append(line(["", *(rf"\multicolumn{{{len(span)}}}{{c}}{{{escape(name)}}}" for name, span in spans)]))
        lines.append(" ".join(rf"\cmidrule(lr){{{span.start + 2}-{span.stop + 1}}}" for name, span in spans if name))
    lines += [line(["", *map(escape, table.headings)]), r"\midrule"]
    for row in table.rows:
        label = rf"\textbf{{{escape(row.label)}}}" if row.is_heading else escape(row.label)
        lines.append(line([r"\quad " * row.depth + label, *map(escape, row.cells)]))
    return "\n".join(
        [*lines, r"\bottomrule", r"\end{tabular}", "", rf"\noindent{{\footnotesize {escape(table.note)}\par}}"]
    )


def as_markdown(table: PaperTable) -> str:
    """It has one row of headings, so a spanning one goes before each of its own."""

    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$^@#{}]|:(?=\S)", r"\\\g<0>", _plain(text))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    headings = [escape(f"{name}: {own}" if name else own) for name, group in table.groups for own in group]
    lines = [line(["", *headings]), line([":--", *["--:"] * len(headings)])]
    for row in table.rows:
        label = f"**{escape(row.label)}**" if row.is_heading and _plain(row.label) else escape(row.label)
        lines.append(line(["&emsp;" * row.depth + label, *map(escape, row.cells)]))
    return "\n".join([*lines, "", escape(table.note)])


def write_docx(table: PaperTable, path: str | os.PathLike[str]) -> None:
    docx = require("docx", "to_docx", "python-docx")
    points = docx.shared.Pt
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    font = document.styles["Normal"].font
    font.name = _FONT
    font.size = points(_FONT_SIZE)
    grid = document.add_table(0, len(table.headings) + 1)
    grid.autofit = False
    for column, width in zip(grid.columns, _fit_page(docx, document.sections[0], table), strict=True):
        column.width = points(width)
    alignments = docx.enum.text.WD_ALIGN_PARAGRAPH

    def write(paragraph: Any, text: str, alignment: Any, bold: bool, depth: int = 0) -> None:
        paragraph.alignment = alignment
        paragraph.paragraph_format.left_indent = points(10 * depth)
        paragraph.paragraph_format.space_before = paragraph.paragraph_format.space_after = points(1)
        paragraph.add_run(_plain(text)).bold = bold

    def add_row(is_header: bool = False) -> Sequence[Any]:
        row = grid.add_row()
        if is_header:  # it is repeated on each page
            row._tr.get_or_add_trPr().append(docx.oxml.OxmlElement("w:tblHeader"))
        return row.cells

    if table.spans:
        cells = add_row(is_header=True)
        write(cells[0].paragraphs[0], "", alignments.LEFT, bold=True)
        for name, span in table.spans:
            write(cells[span.start + 1].merge(cells[span.stop]).paragraphs[0], name, alignments.CENTER, bold=True)
    headings = add_row(is_header=True)
    for cell, heading in zip(headings, ["", *table.headings], strict=True):
        write(cell.paragraphs[0], heading, alignments.RIGHT, bold=True)
    for row in table.rows:
        cells = add_row()
        write(cells[0].paragraphs[0], row.label, alignments.LEFT, row.is_heading, row.depth)
        for cell, text in zip(cells[1:], row.cells, strict=True):
            write(cell.paragraphs[0], text, alignments.RIGHT, bold=False)
    for edge, ruled in (("top", grid.rows[0].cells), ("bottom", headings), ("bottom", cells)):
        _rule(docx, ruled, edge)
    write(document.add_paragraph(), table.note, alignments.LEFT, bold=False)
    document.save(os.fspath(path))


def _fit_page(docx: Any, page: Any, table: PaperTable) -> list[float]:
    """Set the page's margins and orientation, and give the columns' widths. Labels may wrap, but numbers should not."""
    bold = [heading + "." for heading in table.headings]  # it is wider by about a character
    columns = list(zip(bold, *(row.cells for row in table.rows), strict=True))
    widths = [_PADDING + _CHARACTER * max(map(len, column)) for column in columns]
    label = min(_LEAST_LABEL, _PADDING + _CHARACTER * max(len(row.label) + 2 * row.depth for row in table.rows))
    page.left_margin = page.right_margin = docx.shared.Inches(0.8)
    margins = 2 * page.left_margin.pt
    if label + sum(widths) > page.page_width.pt - margins:
        page.orientation = docx.enum.section.WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    room = page.page_width.pt - margins
    if label + sum(widths) > room:  # then intervals may wrap between their numbers
        words = [" ".join(column).split() for column in columns]
        unbroken = [_PADDING + _CHARACTER * max(map(len, each)) for each in words]
        widths = [max(least, _TWO_LINES * width) for least, width in zip(unbroken, widths, strict=True)]
    shrinkage = min((room - label) / sum(widths), 1)
    return [room - shrinkage * sum(widths), *(shrinkage * width for width in widths)]


def _rule(docx: Any, cells: Sequence[Any], edge: str) -> None:
    """Draw a line along one edge of some cells. python-docx has no method for it, so this writes the XML."""
    name = docx.oxml.ns.qn
    for cell in cells:
        properties = cell._tc.get_or_add_tcPr()
        if properties.find(name("w:tcBorders")) is None:
            properties.append(docx.oxml.OxmlElement("w:tcBorders"))
        borders = properties.find(name("w:tcBorders"))
        if borders.find(name(f"w:{edge}")) is None:  # a merged cell comes once for each of its columns
            borders.append(docx.oxml.OxmlElement(f"w:{edge}", {name("w:val"): "single", name("w:sz"): "6"}))
