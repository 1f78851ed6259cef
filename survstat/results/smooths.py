"""What a fit reports of its splines and ridges: their lines in the summary, and their curves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from survstat._util.errors import warn
from survstat.formula.splines import SplineTerm
from survstat.results.codecs import Array, Part
from survstat.results.hypotheses import ChiSquare, quadratic_test
from survstat.results.saving import SavedField
from survstat.results.term_lines import TermLine, split_test
from survstat.results.variance import linear_errors

if TYPE_CHECKING:
    from survstat.formula import Design
    from survstat.optimize.likelihood import PenalisedFit
    from survstat.results.inference import Inference

_DF_SHORTFALL = 0.1  # the accuracy that R promises


class Shrinkage(NamedTuple):
    """For each term of a design, its effective degrees of freedom and its penalty's strength; NaN if it has none."""

    df: np.ndarray
    strength: np.ndarray

    @classmethod
    def of(cls, design: Design, found: PenalisedFit) -> Shrinkage | None:
        """That of the splines and ridges in a fit of `design`, if there are any. It warns of a `df` not reached."""
        penalty = found.penalty.smooths()
        if not penalty:
            return None
        places = [design.terms.index(term.name) for term in penalty.terms]
        df, strength = np.full((2, len(design.terms)), np.nan)
        df[places] = np.maximum(penalty.term_df(found.optimum.covariance), 0)
        strength[places] = [term.strength for term in penalty.terms]
        for term, reached in zip(penalty.terms, df[places].tolist(), strict=True):
            if term.df is not None and reached < term.df - _DF_SHORTFALL and found.optimum.iterations:
                warn(
                    f"{term.name} has {reached:.1f} degrees of freedom, as the data cannot give it {term.df:g}: "
                    "lower df, or transform a variable that has outliers"
                )
        return cls(df, strength)


SHRINKAGE = Part(
    Shrinkage,
    {
        "df": SavedField(Array("terms", least=0, nan=True), "term_df"),
        "strength": SavedField(Array("terms", least=0, nan=True), "term_strengths"),
    },
)


class SmoothCurve(NamedTuple):
    """A spline's share of the linear predictor, along its variable."""

    label: str
    variable: str
    x: np.ndarray
    effect: np.ndarray
    se: np.ndarray
    line: TermLine


def term_lines(
    inference: Inference,
    terms: Mapping[str, Sequence[int]],
    splines: Sequence[SplineTerm],
    shrinkage: Shrinkage | None,
) -> list[TermLine]:
    """A line for each spline and each ridge among all the `terms`, which map labels to their parameters."""
    if shrinkage is None and not splines:
        return []
    by_label = {term.label: term for term in splines}
    settings = np.full((len(terms), 2), np.nan) if shrinkage is None else np.transpose(shrinkage)
    lines = []
    for (label, positions), (df, strength) in zip(terms.items(), settings.tolist(), strict=True):
        if label in by_label:
            lines.append(_spline_line(inference, by_label[label], positions, df, strength))
        elif not np.isnan(df):
            own = [j for j in positions if inference.estimated[j]]
            test = quadratic_test(inference.estimates[own], inference.covariance[np.ix_(own, own)])
            # A sandwich is the variance of the shrunken estimates, so with it the statistic keeps all its degrees.
            test = test if inference.robust else ChiSquare(test.chisq, df)
            lines.append(TermLine(label, test, strength=strength, df=df))
    return lines


def _spline_line(
    inference: Inference, term: SplineTerm, positions: Sequence[int], df: float, strength: float
) -> TermLine:
    own = list(positions)
    estimates = inference.estimates[own]
    covariance = inference.covariance[np.ix_(own, own)]
    penalty = term.spline.penalty
    test_df = df
    if penalty is None or np.isnan(df):
        df = test_df = int(np.count_nonzero(~np.isnan(estimates)))
    else:
        naive = inference.inverse_information[np.ix_(own, own)]
        shrinkage = strength * naive @ penalty.matrix
        if inference.robust:  # the model's covariance allows for what the penalty smooths away, and a sandwich does not
            covariance = covariance + shrinkage @ naive
        if penalty.tuned and penalty.criterion == "evidence":  # Wood's degrees of freedom allow for some of the choice
            test_df += max(float(shrinkage.trace() - (shrinkage * shrinkage.T).sum()), 0.0)
    test, slope, nonlinear = split_test(estimates, covariance, term.spline.line, test_df)
    return TermLine(term.label, test, own, slope, nonlinear, strength=strength, covariance=covariance, df=df)


def smooth_curve(inference: Inference, term: SplineTerm, line: TermLine, means: np.ndarray | None) -> SmoothCurve:
    """A term's curve, which is 0 where the design's columns are at their `means`, or else on average along it."""
    assert line.covariance is not None
    x = term.grid()
    columns = term.spline.columns(x)
    columns -= columns.mean(axis=0) if means is None else means[term.columns]
    effect = columns @ np.nan_to_num(inference.estimates[list(line.hidden)])
    return SmoothCurve(term.label, term.variable, x, effect, linear_errors(columns, line.covariance), line)
