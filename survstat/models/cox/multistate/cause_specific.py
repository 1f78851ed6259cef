"""What coxph returns for competing risks: the multi-state model in which every transition leaves the first state."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import ClassVar

import numpy as np
import pandas as pd

from survstat._util.report import listing
from survstat.curves.competing import CauseHazards, CauseSpecificCurves
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.data.types import Data
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.multistate.fit import MultiStateFit
from survstat.models.cox.multistate.hazards import subjects_of
from survstat.models.cox.multistate.parts import Parts
from survstat.models.cox.multistate.starting import starting_states
from survstat.models.cox.multistate.storage import MOVES, read_part, write_part
from survstat.models.cox.multistate.structure import Structure
from survstat.results.codecs import CONCORDANCE, Derived, Whole
from survstat.results.fit import Env, Fit
from survstat.results.lazy import Lazy
from survstat.results.saving import Codec, Reader, Writer, require, saved, stored

_RISK_TIMES = 4  # evenly spaced, at which the cumulative hazard is averaged to rank the rows


class _CausesCodec(Codec):
    """The structure, as a list with an entry for each cause that has events. `_PartsCodec` fills in the rest."""

    def write(self, file: Writer, key: str, value: Structure) -> None:
        file.values[key] = [{"cause": cause} for cause in value.pairs[:, 1].tolist()]

    def read(self, file: Reader, key: str) -> Structure:
        causes = [Whole(least=1, most="causes").read(file.within(entry), "cause") for entry in file.values[key]]
        require(causes, "it has no causes")
        require(causes == sorted(set(causes)), "its causes are out of order")
        return Structure.of_causes(file.design, causes)


class _PartsCodec(Codec):
    """Each cause's model, in its entry of that list. The names of its arrays begin with its number."""

    def write(self, file: Writer, key: str, value: Parts) -> None:
        for entry, part in zip(file.values[key], value, strict=True):
            entry |= write_part(file, part, entry["cause"])
            CONCORDANCE.write(file.within(entry), "concordance", part.concordance)

    def read(self, file: Reader, key: str) -> Parts:
        parts = []
        for values, cause in zip(file.values[key], file["_structure"].pairs[:, 1].tolist(), strict=True):
            entry = file.within(values)
            parts.append(read_part(entry, file.design, cause, file["counts"].used))
            CoxFit.concordance.give(parts[-1], CONCORDANCE.read(entry, "concordance"))
        return tuple(parts)


class _MovesCodec(Codec):
    """The counts of transitions, which follow from the other fields if each censored row is a subject's last."""

    def write(self, file: Writer, key: str, value: np.ndarray) -> None:
        if value[0, -1] != file.values["counts"]["right"]:
            MOVES.write(file, key, value)

    def read(self, file: Reader, key: str) -> np.ndarray:
        if MOVES.is_in(file, key):
            return MOVES.read(file, key)
        structure = file["_structure"]
        moves = np.zeros((len(structure.states), len(structure.states) + 1), dtype=np.intp)
        moves[0, structure.pairs[:, 1]] = [part.nevent for part in file["_parts"]]
        moves[0, -1] = file["counts"].right
        return moves


def _first_state(file: Reader) -> np.ndarray:
    return np.tile(np.eye(1, file.sizes["causes"] + 1), (file.sizes["strata"], 1))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CauseSpecificFit(MultiStateFit):
    """A Cox model of each cause's hazard, which `coxph` returns for competing risks.

    It is the `MultiStateFit` in which every transition leaves state 1, and its tables name each by its cause.

    Attributes
    ----------
    coef, se : Series
        The log hazard ratios and their standard errors. They have R's names: `age_1:2` is for the first cause,
        `age_1:3` for the second, and so on.
    loglik : float
        The sum of the causes' log partial likelihoods.
    concordance : Concordance
        That of the risk of any event. Given `id`, as R requires, it is R's: the causes' pairs, pooled.

    See Also
    --------
    coxph : Fits it.
    FineGrayFit : A model of one cause's cumulative incidence.

    Notes
    -----
    A cause with no events has no coefficients. "risk" is that of any event, or with `cause` the mean incidence.
    Incidences are within about 1e-6 of their step-by-step sums, as are restricted means relative to the time span.

    References
    ----------
    Prentice, R. L., Kalbfleisch, J. D., Peterson, A. V., Flournoy, N., Farewell, V. T. and Breslow, N. E. (1978). The
    analysis of failure times in the presence of competing risks. Biometrics, 34, 541-554.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(etime, factor(cause)) ~ age", ss.datasets.load("mgus2"))
    >>> fit.causes, fit.ties, fit.ridge, fit.ratio_name
    (('death', 'pcm'), 'breslow', 0.0, 'cause-specific hazard ratio')
    >>> fit.by_cause["death"].coef.round(3).to_dict()
    {'age': 0.062}
    >>> round(fit.null_loglik), round(fit.lr_test.chisq), round(fit.score_test.chisq)
    (-6351, 355, 305)
    """

    kind: ClassVar[str] = "coxph-causes"
    _title: ClassVar[str] = "Cause-specific Cox proportional hazards model"
    _equation_heading: ClassVar[str] = "cause"

    _structure: Structure = field(metadata=saved(_CausesCodec(), "parts"))
    _parts: Parts = field(metadata=saved(_PartsCodec()))
    _moves: np.ndarray = field(metadata=saved(_MovesCodec()))

    @property
    def by_cause(self) -> Mapping[str, CoxFit]:
        """The Cox model of each cause with events, in which the others are censoring: its 1 - S is no incidence."""
        return MappingProxyType(dict(zip(self._keys, self._parts, strict=True)))

    @property
    def ratio_name(self) -> str:
        """What exp(coef) is."""
        return "cause-specific hazard ratio"

    def _state_facts(self) -> dict[str, str]:
        counts = [f"{events:,}" if events else "no" for events in self._moves[0, 1:-1].tolist()]
        return {"Causes": "; ".join(f"1:{k + 2} is {name} ({counts[k]} events)" for k, name in enumerate(self.causes))}

    def _notes(self) -> list[str]:
        return [f"Concordance of the hazard of {name}: {part.concordance}" for name, part in self.by_cause.items()]

    def _describe(self, transition: int) -> str:
        return self._keys[transition]

    def _owners(self, coefficient: int) -> str:
        return self._keys[self._structure.sharing(coefficient)[0]]

    @property
    def _keys(self) -> list[str]:
        return [self.states[k] for k in self._structure.pairs[:, 1]]

    @property
    def _likelihood_name(self) -> str:
        return f"{self._parts[0]._likelihood_name}, for the causes {listing(self.causes)}"

    def _predicted(
        self, transition: int, newdata: Data | None, type: str, se_fit: bool, reference: str | None, env: Env
    ) -> pd.DataFrame | pd.Series:
        return self._parts[transition].predict(newdata, type, se_fit=se_fit, reference=reference, env=env)

    @stored(Derived(_first_state))
    def _p0(self) -> np.ndarray:
        return starting_states(self)

    @Lazy
    def _cause_hazards(self) -> CauseHazards:
        return CauseHazards([part._baseline.steps for part in self._parts])

    def _curves(self, rows: Rows) -> CauseSpecificCurves:
        entered = self._structure.pairs[:, 1].tolist()
        columns = [entered.index(k) if k in entered else None for k in range(len(self.states))]
        subjects = subjects_of(self, rows, self._p0)
        return CauseSpecificCurves(self._cause_hazards, subjects, self.states, columns, rows.index)

    def _risk(self, rows: Rows) -> np.ndarray:
        """The cumulative hazard of any event, averaged over the span of the data. It needs no pass over the steps."""
        times = np.linspace(self._origin, self._last_times.max(), _RISK_TIMES + 1)[1:]
        return self._curves(rows).cumhaz(times).mean(axis=1)

    def _response_of(self, newdata: Data | None, env: Env) -> Surv:
        return Fit._response_of(self, newdata, env)

    def _hazard_models(self) -> dict[str | None, Fit]:
        return dict(zip(self._keys, self._parts, strict=True))

    def _tying_columns(self) -> list[str]:
        return []

    @property
    def _pools_concordance(self) -> bool:
        return self._id_column is not None

    @property
    def _format_version(self) -> int:
        return max(part._format_version for part in self._parts) if self._cluster_shares is None else 4

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        first = self._parts[0]._baseline.steps
        for part in self._parts:
            steps = part._baseline.steps
            same = np.array_equal(first.times, steps.times) and np.array_equal(first.starts, steps.starts)
            require(same, "its causes' baseline hazards have different times")
