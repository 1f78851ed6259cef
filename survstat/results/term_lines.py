"""The one line that a summary gives a spline, a ridge or a random effect. See docs/methods/splines.md."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survstat._util.report import Sheet, format_each, format_estimates, format_p
from survstat.results.hypotheses import ChiSquare, quadratic_test

_LEAST_DF = 0.5  # as in R: on fewer, a statistic that has been shrunk to almost nothing would have a tiny p
_STRAIGHT_DF = 0.005  # fewer non-linear degrees of freedom print as none, and leave nothing to test
_NO_TEST = ChiSquare(np.nan, np.nan)


class Slope(NamedTuple):
    """A spline's linear trend, for one unit of its variable."""

    estimate: float
    se: float

    @property
    def test(self) -> ChiSquare:
        return ChiSquare((self.estimate / self.se) ** 2, 1)


class TermLine(NamedTuple):
    """What is reported of a term as a whole.

    Attributes
    ----------
    label : str
    test : ChiSquare
        That the term has no effect.
    hidden : sequence of int
        The parameters that mean nothing singly, and so are left out of the table and of the forest plot.
    slope, nonlinear : optional
        The two parts of a spline's `test`.
    note : str
        A few words for the end of the line.
    strength : float
        That of its penalty.
    covariance : ndarray, optional
        What the `hidden` parameters are tested with, if the fit's own would overstate what is known of them.
    df : float, optional
        Its effective degrees of freedom, if those of the `test` differ.
    """

    label: str
    test: ChiSquare
    hidden: Sequence[int] = ()
    slope: Slope | None = None
    nonlinear: ChiSquare | None = None
    note: str = ""
    strength: float = np.nan
    covariance: np.ndarray | None = None
    df: float | None = None

    @property
    def effective_df(self) -> float:
        return self.test.df if self.df is None else self.df


def split_test(
    estimates: np.ndarray, covariance: np.ndarray, line: np.ndarray, df: float
) -> tuple[ChiSquare, Slope | None, ChiSquare | None]:
    """Wald's test of a spline on `df`; its slope, by least squares on a `Spline.line`; and the test of the rest."""
    kept = ~np.isnan(estimates)
    test = ChiSquare(quadratic_test(estimates[kept], covariance[np.ix_(kept, kept)]).chisq, df)
    sd = np.sqrt(np.maximum(covariance.diagonal(), 0))
    if not (kept.all() and np.isfinite(test.chisq) and sd.all()):  # as when another term has the straight line
        return test, None, None
    scaled = line / sd[:, None]
    lengths = np.linalg.norm(scaled, axis=0)
    scaled /= lengths
    weighted = np.linalg.lstsq(covariance / sd / sd[:, None], scaled)[0]
    contrast = (np.linalg.pinv(scaled.T @ weighted)[-1] @ weighted.T) / sd / lengths[-1]
    slope = Slope(float(contrast @ estimates), float(np.sqrt(contrast @ covariance @ contrast)))
    if df - 1 < _STRAIGHT_DF:
        return test, slope, ChiSquare(0.0, 0.0)
    return test, slope, ChiSquare(max(test.chisq - slope.test.chisq, 0.0), df - 1)


def _pvalue(test: ChiSquare) -> float:
    return test._replace(df=max(test.df, _LEAST_DF)).pvalue


def table_of_lines(lines: Sequence[TermLine]) -> Sheet:
    """The tidy table that is `summary().terms`."""
    slopes = [line.slope or Slope(np.nan, np.nan) for line in lines]
    bends = [line.nonlinear or _NO_TEST for line in lines]
    columns = {
        "df": [line.effective_df for line in lines],
        "chisq": [line.test.chisq for line in lines],
        "test_df": [line.test.df for line in lines],
        "p": [_pvalue(line.test) for line in lines],
        "slope": [slope.estimate for slope in slopes],
        "slope_se": [slope.se for slope in slopes],
        "linear_chisq": [slope.test.chisq for slope in slopes],
        "linear_p": [slope.test.pvalue for slope in slopes],
        "nonlinear_chisq": [test.chisq for test in bends],
        "nonlinear_df": [test.df for test in bends],
        "nonlinear_p": [_pvalue(test) for test in bends],
        "strength": [line.strength for line in lines],
    }
    return Sheet({name: np.array(values, float) for name, values in columns.items()}, [line.label for line in lines])


def line_cells(lines: Sequence[TermLine], table: Sheet) -> Sheet:
    """Their `table` as text, without the columns that no line has."""

    def p_values(name: str) -> list[str]:
        return [format_p(p) for p in table[name].tolist()]

    cells = {
        "df": format_each(table["df"], "%.2f"),
        "Chisq": format_each(table["chisq"], "%.2f"),
        "p": p_values("p"),
        "slope": format_estimates(table["slope"], 3),
        "se(slope)": format_estimates(table["slope_se"], 3),
        "p linear": p_values("linear_p"),
        "p non-linear": p_values("nonlinear_p"),
        "": [line.note for line in lines],
    }
    cells = {heading: ["" if cell == "NA" else cell for cell in column] for heading, column in cells.items()}
    return Sheet({heading: column for heading, column in cells.items() if any(column)}, table.index)
