"""From a list of formulas to the `Structure` that it describes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from survstat._util.errors import FormulaError, InputError
from survstat.fitting.multistate import StateRows
from survstat.formula import Design, ModelFrame
from survstat.formula.evaluate import evaluate_variable
from survstat.formula.terms import Terms, expand
from survstat.models.cox.multistate.formulas import Amendment, Pair, TermKey, term_keys
from survstat.models.cox.multistate.stacking import at_risk
from survstat.models.cox.multistate.structure import NONE, Structure


@dataclass
class _Claims:
    """What one transition has. Transitions whose marks are equal have the thing in common."""

    baseline: Hashable
    terms: dict[TermKey, Hashable] = field(default_factory=dict)
    reference: int | None = None  # the transition of whose baseline this one's is a multiple


def structure_of(frame: ModelFrame, record: StateRows, first: str, later: Sequence[Amendment]) -> Structure:
    """That of the `first` formula and the `later` ones, for the transitions that occur in the frame."""
    design = frame.design
    pairs = record.pairs
    labels = [f"{source + 1}:{target + 1}" for source, target in pairs]
    claims = _claims(expand(first, design.expanded.dot), later, design.expanded, record.states, pairs)
    coefficients, names = _number_coefficients(design, claims, labels)
    strata = _own_strata(frame, claims, labels)
    sources = [source for source, _ in pairs]
    members = [at_risk(frame, design, *needs) for needs in zip(sources, coefficients, strata != NONE, strict=True)]
    for (source, target), label, rows in zip(pairs, labels, members, strict=True):
        if not (record.target[rows] == target).any():
            raise InputError(
                f"every row that makes the transition {label} ({record.states[source]} to {record.states[target]}) "
                f"lacks one of its variables: remove that term from it, as in '{label} ~ -x'"
            )
    baselines = _number_baselines(frame.stratum_codes(), strata, claims, members)
    incomplete = (strata == NONE).any(axis=0)
    return Structure(
        states=record.states,
        names=names,
        pairs=np.array(pairs, dtype=np.intp),
        coefficients=coefficients,
        baselines=baselines,
        incomplete=incomplete if incomplete.any() else None,
    )


def _claims(
    first: Terms, later: Sequence[Amendment], whole: Terms, states: Sequence[str], pairs: Sequence[Pair]
) -> list[_Claims]:
    """Each amendment overrides what came before it."""
    defaults = term_keys(first)
    claims = [_Claims(k, dict.fromkeys(defaults, k)) for k in range(len(pairs))]
    for number, amendment in enumerate(later):
        added = amendment.added(whole)
        removed = amendment.removed(whole)
        named = amendment.transitions(states, pairs)
        together = ("amendment", number)
        for k in named:
            own = claims[k]
            mark = together if amendment.common else k
            own.terms = {key: other for key, other in own.terms.items() if key not in removed}
            own.terms |= dict.fromkeys(added, mark)
            if amendment.proportional:
                own.baseline = together
                own.reference = None if k == named[0] else named[0]
            elif amendment.names_baseline:
                own.baseline = mark
                own.reference = None
    return claims


def _number_coefficients(
    design: Design, claims: Sequence[_Claims], labels: Sequence[str]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The table of coefficients, and R's names. A column with several adds the first transition that has each."""
    columns = design.names
    starts = design.layout.starts
    table = np.full((len(claims), len(columns) + 1), NONE)
    names: list[str] = []
    keys = [frozenset(term.variables) for term in design.expanded.terms]
    several = [len({own.terms[key] for own in claims if key in own.terms}) > 1 for key in keys]
    firsts: dict[Hashable, int] = {}
    for k, own in enumerate(claims):
        for term, key in enumerate(keys):
            if key not in own.terms:
                continue
            span = slice(starts[term], starts[term + 1])
            first = firsts.setdefault((term, own.terms[key]), len(names))
            if first == len(names):
                names += [f"{name}_{labels[k]}" if several[term] else name for name in columns[span]]
            table[k, span] = range(first, first + span.stop - span.start)
    for k, own in enumerate(claims):
        if own.reference is not None:
            table[k, -1] = len(names)
            names.append(f"ph({labels[k]}/{labels[own.reference]})")
    return table, tuple(names)


def _own_strata(frame: ModelFrame, claims: Sequence[_Claims], labels: Sequence[str]) -> np.ndarray:
    """Transitions x strata: the `_coarser_strata` under the calls of strata() that each transition has."""
    nodes = frame.design.expanded.specials.get("strata", ())
    used = [tuple(j for j, node in enumerate(nodes) if frozenset([node.text]) in own.terms) for own in claims]
    firsts: dict[Hashable, int] = {}
    for k, own in enumerate(claims):
        first = firsts.setdefault(own.baseline, k)
        if used[k] != used[first]:
            raise FormulaError(f"{labels[first]} and {labels[k]} share a baseline, so they need the same strata")
    coarser = {calls: _coarser_strata(frame, calls) for calls in set(used)}
    return np.array([coarser[calls] for calls in used])


def _coarser_strata(frame: ModelFrame, used: Sequence[int]) -> np.ndarray:
    """For each stratum of all the calls of strata() crossed, its code under only those at the positions `used`.

    That is `NONE` if its rows lack the value of one of those.
    """
    nodes = frame.design.expanded.specials.get("strata", ())
    count = max(len(frame.design.strata_levels), 1)
    if not used:
        return np.zeros(count, dtype=np.intp)
    if len(used) == len(nodes) and not frame.design.may_lack:
        return np.arange(count)
    assert frame.scope is not None
    example = np.full(count, frame.rows[0])
    example[frame.stratum_codes()] = frame.rows
    codes = np.column_stack([evaluate_variable(nodes[j], frame.scope).values[example] for j in used])
    coarser = np.arange(count) if len(used) == len(nodes) else np.unique(codes, axis=0, return_inverse=True)[1].ravel()
    return np.where((codes < 0).any(axis=1), NONE, coarser)


def _number_baselines(
    crossed: np.ndarray, strata: np.ndarray, claims: Sequence[_Claims], members: Sequence[np.ndarray]
) -> np.ndarray:
    """The table of baselines, from each row's stratum, the `_own_strata`, and the rows at risk of each transition."""
    table = np.full(strata.shape, NONE)
    count = 0
    for baseline in dict.fromkeys(own.baseline for own in claims):
        sharing = [k for k, own in enumerate(claims) if own.baseline == baseline]
        coarser = strata[sharing[0]]
        occupied = np.zeros(len(coarser) + 1, dtype=bool)  # the last is for `NONE`
        for k in sharing:
            occupied[coarser[crossed[members[k]]]] = True
        table[sharing] = np.where(occupied, count + occupied.cumsum() - 1, NONE)[coarser]
        count += occupied.sum()
    return table
