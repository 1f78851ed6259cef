"""The one summary of a regression, and the lines that regressions share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from survstat._util.report import Sheet, Summary, format_each, format_estimates, format_p, listing
from survstat.losses.concordance import Concordance
from survstat.results.hypotheses import ChiSquare, table_of_tests
from survstat.results.inference import Inference
from survstat.results.term_lines import line_cells, table_of_lines


def coefficient_cells(table: Sheet, level: float | None) -> Sheet:
    """`Inference.sheet` under R's headings, as text. With a `level`, it has the ratios' intervals too."""

    def ratios(name: str) -> list[str]:
        return ["" if cell == "NA" else cell.rstrip(".") for cell in format_each(table[name], "%#.4g")]

    has_ratios = "ratio" in table.columns
    cells = {"coef": format_estimates(table["coef"])}
    if has_ratios:
        cells["exp(coef)"] = ratios("ratio")
    cells["se(coef)"] = format_estimates(table.columns.get("naive_se", table["se"]))
    if "naive_se" in table.columns:
        cells["robust se"] = format_estimates(table["se"])
    cells["z"] = format_each(table["z"], "%.3f")
    cells["Pr(>|z|)"] = [format_p(p) for p in table["p"].tolist()]
    if level is not None and has_ratios:
        for end in ("lower", "upper"):
            cells[f"{end} {level:g}".replace(" 0.", " .")] = ratios(f"ratio_{end}")
    return Sheet(cells, table.index)


def strata_fact(levels: Sequence[str]) -> dict[str, str]:
    """The line on strata, if there are any."""
    return {"Strata": f"{len(levels):,} ({listing(levels, 4)})"} if levels else {}


def ridge_fact(ridge: float, df: float) -> dict[str, str]:
    """The line on a ridge penalty, if there is one."""
    return {"Ridge": f"{ridge:g}, leaving {df:.2f} effective degrees of freedom"} if ridge else {}


def coefficient_notes(
    inference: Inference, references: Mapping[str, str], meaning: Sequence[str] | None = None
) -> list[str]:
    """What a coefficient means (by default, the ratio that it gives), the reference levels and the aliased columns."""
    notes = list(meaning or ())
    if meaning is None and inference.ratio_name and inference.shown(inference.ratio_positions):
        article = "an" if inference.ratio_name[0] in "aeiou" else "a"
        notes.append(f"exp(coef) is {article} {inference.ratio_name}.")
    if references:
        notes.append(f"Reference levels: {listing([f'{name} = {level}' for name, level in references.items()], 8)}.")
    if inference.aliased:
        notes.append(f"Aliased with other columns, so not estimated: {listing(inference.aliased)}.")
    return notes


def regression_summary(
    inference: Inference,
    title: str,
    facts: dict[str, str],
    *,
    level: float | None,
    tests: Mapping[str, ChiSquare] | None = None,
    concordance: Concordance | None = None,
    references: Mapping[str, str] | None = None,
    meaning: Sequence[str] | None = None,
    notes: Sequence[str] = (),
    cells: Sheet | None = None,
    naive_se: bool = True,
) -> Summary:
    """The facts, the coefficients, the concordance and the tests of the whole model, and then the notes.

    Parameters
    ----------
    inference : Inference
        The coefficients.
    title, facts
        As in `Summary`.
    level : float or None
        That of the intervals. None gives the brief form, without them. Unless there is a `meaning`, that also leaves
        out the notes on ratios and reference levels.
    tests : mapping, optional
        Tests of the whole model, by their labels.
    concordance : Concordance, optional
        It is printed above the tests, if there are any.
    references : mapping, optional
        The reference level of each factor.
    meaning : sequence of str, optional
        Notes on what a coefficient means, in place of "exp(coef) is a ...".
    notes : sequence of str
        Further notes, which come last.
    cells : Sheet, optional
        The coefficients under other headings than those of `coefficient_cells`.
    naive_se : bool
        Whether to show the model's own standard errors beside robust ones.

    Returns
    -------
    Summary
        With the attributes `coefficients`, `terms`, `tests` and, if it was given, `concordance`.
    """
    tests = tests or {}
    table = inference.sheet() if level is None else inference.sheet(level)
    if not naive_se:
        table.columns.pop("naive_se", None)
    results: dict[str, object] = {"Concordance": concordance} if tests and concordance is not None else {}
    results |= tests
    width = max(map(len, results), default=0) + 1
    lines = [f"{label + ':':<{width}} {result}" for label, result in results.items()]
    if not inference.names and not inference.lines:
        lines.append("Null model: there are no coefficients.")
    if level is None and meaning is None:
        lines += coefficient_notes(inference, {}, meaning=())
    else:
        lines += coefficient_notes(inference, references or {}, meaning)
    shown = coefficient_cells(table, level) if cells is None else cells
    terms = table_of_lines(inference.lines)
    tables = [shown]
    if inference.lines:
        rows = inference.shown(range(len(table)))
        table = table.take(np.array(rows, dtype=np.intp))
        kept = {heading: [column[i] for i in rows] for heading, column in shown.columns.items()}
        tables = [Sheet(kept, [shown.index[i] for i in rows]), line_cells(inference.lines, terms)]
    if level is not None and any(line.slope for line in inference.lines):
        lines.append("A slope is the linear trend of a spline, for one unit of its variable. plot() draws the curve.")
    frames: dict[str, object] = {"coefficients": table, "terms": terms, "tests": table_of_tests(tests)}
    if concordance is not None:
        frames["concordance"] = concordance
    return Summary(title, facts, tables, [*lines, *notes], **frames)
