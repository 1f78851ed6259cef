"""A fitted model of return times."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from survstat._util.arguments import flag, number, numbers, whole
from survstat._util.errors import InputError
from survstat._util.report import Summary, listing, shorten
from survstat.curves import SurvivalCurves
from survstat.data.surv import Surv
from survstat.data.table import Table
from survstat.formula import Design, NewRows
from survstat.learners.heads import Head, ParametricHead
from survstat.nn.rnn.gaps import DISTS, gap_scores, wait_curves
from survstat.nn.rnn.log import TIMING, Columns, Sessions
from survstat.nn.rnn.network import Architecture, Recurrent, Stretches
from survstat.nn.rnn.problem import session_inputs, standard_inputs
from survstat.nn.training.fit import checked_build, module_at_load
from survstat.nn.training.prescored import PrescoredFit
from survstat.results.fit import Env
from survstat.results.rows import Rows


def read_length(name: str, value: Any) -> float:
    """A length of time, as a number or a timedelta. It may be infinite."""
    return number(name, numbers(name, value, finite=False, durations=True)[()], least=0, finite=False)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReturnFit(PrescoredFit):
    """What `survrnn` returns.

    New data is a log. Each of its rows gets the curve of the gap that follows its session, from the user's sessions up
    to that one. Metrics count each session once, and censor last gaps where the log ends.

    Attributes:
        n_users: The users in the training log; `n` counts their sessions.
        horizon: The span of that log, which by default caps the waits that `forecast` averages.
    """

    kind: ClassVar[str] = "survrnn"

    n_users: int
    horizon: float
    _head: ParametricHead
    _columns: Columns
    _sizes: Architecture
    _unit: float
    _dates: bool
    _own: bool

    @property
    def dist(self) -> str:
        """The family of the gaps: "gompertz", "lognormal" or "piecewise"."""
        return self._head.dist

    @property
    def shape(self) -> float | None:
        """The slope of the log hazard in the time away, or None if the network gives each session its own."""
        module: Any = self.network
        return None if self._sizes.shape == "varying" else module.constants().item() / self._unit

    @property
    def variables(self) -> list[str]:
        """The columns that new data must have."""
        return list(dict.fromkeys([*filter(None, self._columns), *self.design.variables]))

    def _tying_columns(self) -> list[str]:
        return [self._columns.user]

    def _ordering_columns(self) -> list[str]:
        return [self._columns.time]

    def _sessions(self, data: Any, now: Any = None, may_be_empty: bool = False) -> Sessions:
        sessions = Sessions.of(Table(data, "newdata"), self._columns, now, "now", may_be_empty=may_be_empty)
        if len(sessions) and sessions.clock.dates != self._dates:
            raise InputError(f"{self._columns.time} must hold {'dates' if self._dates else 'numbers'}, as at the fit")
        return sessions

    def _score(self, sessions: Sessions, env: Env) -> tuple[np.ndarray, np.ndarray]:
        """The sessions' inputs and scores."""
        x = session_inputs(sessions, self.design, self._columns, self._unit, env)
        if not len(sessions):
            return x, np.empty((0, self._head.size))
        stretches = Stretches.of(sessions.turn, self._sizes.history)
        outputs = stretches.outputs(self.network, standard_inputs(self._scaling, x))
        return x, gap_scores(self._head, outputs, self._unit)

    def _rows_of(self, newdata: Any, env: Env) -> Rows:
        if newdata is None:
            return super()._rows_of(None, env)
        sessions = self._sessions(newdata, may_be_empty=True)
        x, scores = map(sessions.by_row, self._score(sessions, env))
        return NewRows(x, ~np.isnan(scores[:, 0]), sessions.table.index, None, None, {"scores": scores})

    def _response_of(self, newdata: Any, env: Env) -> Surv:
        if newdata is None:
            return self.response
        sessions = self._sessions(newdata, may_be_empty=True)
        return Surv(sessions.by_row(sessions.gaps.time, once=True), sessions.by_row(sessions.gaps.event, once=True))

    def _waits(self, sessions: Sessions, env: Env) -> SurvivalCurves:
        scores = self._score(sessions, env)[1][sessions.latest].T
        return wait_curves(self._head, scores, sessions.absence, sessions.users, self._unit)

    def wait_curves(self, newdata: Any, now: Any = None, *, env: Env = None) -> SurvivalCurves:
        """For each user, the curve of the time from `now` to their return, given that they have been away till then.

        Args:
            newdata: A log.
            now: By default, its end. Later rows play no part.
            env: Outside variables and functions that the formula names.
        """
        return self._waits(self._sessions(newdata, now), env)

    def forecast(
        self, newdata: Any, now: Any = None, *, within: Any = None, horizon: Any = None, env: Env = None
    ) -> pd.DataFrame:
        """When each user is expected back, given their absence so far.

        The columns are `last_seen`; `absence`, from then to `now`; `wait`, the mean time from `now` to the return;
        `gap`, the sum of those two; and `median_wait`, which is infinite if the user will probably never return.

        Args:
            newdata, now, env: As for `wait_curves`.
            within: A length of time. It adds the column `p_return`, the chance of a return that soon.
            horizon: Longer waits count as this in the mean; by default, `self.horizon`. Infinity gives the plain mean,
                which is infinite where a Gompertz hazard falls.
        """
        sessions = self._sessions(newdata, now)
        curves = self._waits(sessions, env)
        absence = sessions.absence
        wait = curves.rmst(self.horizon if horizon is None else read_length("horizon", horizon))
        table = {"last_seen": sessions.clock.show(sessions.stop[sessions.latest]), "absence": absence, "wait": wait}
        table |= {"gap": absence + wait, "median_wait": curves.median()}
        if within is not None:
            table["p_return"] = curves.incidence(read_length("within", within))[:, 0]
        return pd.DataFrame(table, sessions.users)

    def summary(self) -> Summary:
        sizes = self._sizes
        counts = self.counts
        shape = self.shape
        layer = "your own layer" if self._own else "LSTM" + f" of {sizes.layers} layers" * (sizes.layers > 1)
        slope = "given by the network" if shape is None else f"{shape:.3g}{' a day' * self._dates}"
        hazards = {
            "gompertz": f"Gompertz, with shape {slope}{' (fixed)' * isinstance(sizes.shape, float)}",
            "lognormal": "that of a log-normal gap",
            "piecewise": f"piecewise constant, in {self._head.size} pieces",
        }
        facts = {
            "Call": shorten(self.call, 300),
            "Log": f"{self.n_users:,} users over {self.horizon:,.6g}{' days' * self._dates}",
            "Sessions": counts.facts()["Rows"],
            "Gaps": f"{counts.exact:,} ended by a return, {counts.right:,} censored",
            "Inputs": listing(["timing of sessions", *self.terms], 12),
            "Network": f"{layer}, {sizes.hidden} units, reading {sizes.history} or more earlier sessions",
            "Hazard": hazards[self.dist],
        }
        never = "The hazard falls with the time away, so some users never return, and the plain mean gap is infinite."
        notes = [never] * (shape is not None and shape < 0)
        return Summary("Recurrent network for return times", facts | self._result_facts(), notes=notes)

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        values |= {"columns": self._columns._asdict(), "sizes": asdict(self._sizes), "own_network": self._own}
        values |= {"n_users": self.n_users, "horizon": self.horizon, "unit": self._unit, "dates": self._dates}
        return values, arrays

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        shared = cls._restore_shared(values, arrays, design, len(design.names) + len(TIMING))
        columns = Columns(**values["columns"])
        if not all(isinstance(name, str) for name in (columns.user, columns.time, columns.duration or "")):
            raise ValueError("its columns are not names")
        head = shared["_head"]
        sizes = Architecture(**values["sizes"])
        if head.kind not in ("parametric", "piecewise") or head.dist not in DISTS:
            raise ValueError("its family is not one of survrnn's")
        if head.dist != "gompertz" and sizes.shape != "varying":
            raise ValueError("it has a shape, but its hazard is not Gompertz")
        return shared | {
            "n_users": whole("n_users", values["n_users"], least=1),
            "horizon": number("horizon", values["horizon"], least=0),
            "_columns": columns,
            "_sizes": sizes,
            "_unit": number("unit", values["unit"], least=1e-300),
            "_dates": flag("dates", values["dates"]),
            "_own": flag("own_network", values["own_network"]),
        }

    @classmethod
    def _module(
        cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design, network: Any
    ) -> torch.nn.Module:
        sizes = Architecture(**values["sizes"])
        own = module_at_load(network, values["own_network"])

        def build() -> torch.nn.Module:
            inputs = len(design.names) + len(TIMING)
            size = Head.restore(values["head"], arrays, 0).size
            return Recurrent(inputs, sizes, np.zeros(size), np.ones(size), shared=sizes.shape != "varying", own=own)

        if own is not None and arrays["network.embed.0.weight"].shape != (sizes.hidden, len(arrays["input_centre"])):
            raise ValueError("its weights do not match its network")
        return (checked_build(build, arrays) if own is None else build()).cpu().double()
