"""The words in which a multi-state fit is printed and drawn."""

from __future__ import annotations

from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.report import Summary, listing
from survstat.formula import Design
from survstat.models.cox.display import cox_facts, cox_summary, cox_tests
from survstat.models.cox.multistate.parts import Parts, counted
from survstat.models.cox.multistate.structure import NONE, Structure
from survstat.results.smooths import SmoothCurve, smooth_curve
from survstat.results.summary import strata_fact

if TYPE_CHECKING:
    from survstat.models.cox.multistate.fit import MultiStateFit


def summarise(fit: MultiStateFit, level: float) -> Summary:
    tests = cox_tests(fit, brief=False)
    concordance = fit.concordance if fit._pools_concordance else None
    notes = fit._notes() if tests else ()
    return cox_summary(fit, fit._title, _facts(fit), tests, level, init=fit._init, concordance=concordance, notes=notes)


def brief(fit: MultiStateFit) -> Summary:
    return cox_summary(fit, fit._title, _facts(fit), cox_tests(fit, brief=True))


def _facts(fit: MultiStateFit) -> dict[str, str]:
    facts = cox_facts(fit)
    if fit._structure.incomplete is not None:
        facts |= strata_fact(tuple(compress(fit.design.strata_levels, ~fit._structure.incomplete)))
    return facts | fit._state_facts()


def state_facts(structure: Structure, moves: np.ndarray) -> dict[str, str]:
    """The lines that explain the transitions' labels, and say which have one baseline."""
    events = moves[tuple(structure.pairs.T)]
    described = [f"{label} is {structure.describe(k)} ({events[k]:,})" for k, label in enumerate(structure.labels)]
    facts = {"Transitions": "; ".join(described)}
    sharing = [structure.sharing_baseline(k) for k in range(len(structure.pairs))]
    shared = dict.fromkeys(" = ".join(labels) for labels in sharing if len(labels) > 1)
    return facts | ({"Shared baselines": "; ".join(shared)} if shared else {})


def sharing_notes(structure: Structure, design: Design) -> list[str]:
    """Which transitions each coefficient belongs to, where its name does not say."""
    notes = []
    for label, term, coefficients in structure.terms(design):
        sharing = [structure.labels[k] for k in structure.sharing(coefficients.start)]
        if term is not None and (len(sharing) > 1 or label == design.terms[term]):
            notes.append(f"{label} is for {', '.join(sharing)}.")
    return notes


def likelihood_name(parts: Parts, structure: Structure) -> str:
    """Partial likelihoods can be compared only if they have the same transitions and the same baselines."""
    described = {}
    for part, block in zip(parts, structure.blocks, strict=True):
        if part in counted(parts):
            for k in block.transitions:
                count = len(set(structure.baselines[k].tolist()) - {NONE})
                described[k] = " = ".join(structure.sharing_baseline(k)) + (f" in {count} strata" if count > 1 else "")
    transitions = ", ".join(dict.fromkeys(described[k] for k in sorted(described)))
    return f"{parts[0]._likelihood_name}, for the transitions {transitions}"


def owners(structure: Structure, coefficient: int) -> str:
    """The transitions that have a coefficient, for a plot."""
    sharing = structure.sharing(coefficient)
    if len(sharing) == 1:
        return structure.describe(sharing[0])
    return listing([structure.labels[k] for k in sharing])


def spline_curves(fit: MultiStateFit) -> list[SmoothCurve]:
    """A curve for each set of coefficients that a spline has, named by its transitions too."""
    lines = {line.label: line for line in fit.inference.lines}
    curves = []
    for spline in fit._splines:
        line = lines[spline.label]
        curve = smooth_curve(fit.inference, spline, line, None)
        curves.append(curve._replace(variable=f"{spline.variable} ({fit._owners(line.hidden[0])})"))
    return curves
