"""A fitted model of return times."""

from __future__ import annotations

import sys
from dataclasses import asdict, dataclass, field
from typing import ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import number, numbers
from survstat._util.errors import InputError
from survstat._util.report import Summary, listing
from survstat.curves import SurvivalCurves
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.data.table import Table
from survstat.data.types import Data
from survstat.learners.heads import ParametricHead
from survstat.linear.matrix import DesignMatrix
from survstat.nn.rnn.gaps import DISTS, gap_scores, wait_curves
from survstat.nn.rnn.inputs import session_inputs, standard_inputs
from survstat.nn.rnn.log import TIMING, Length, LogColumns, Moment, Sessions
from survstat.nn.rnn.network import Recurrent, RecurrentArchitecture, Stretches
from survstat.nn.training.prescored import PrescoredFit
from survstat.nn.training.weight_arrays import saved_weights
from survstat.nn.training.weights import Weights, checked_build, module_at_load
from survstat.results.codecs import Flag, Json, Nullable, Number, Part, Text, Whole
from survstat.results.fit import Env
from survstat.results.saving import Reader, require, saved

_MOST_TERMS_SHOWN = 12  # in a summary
_SAVED_COLUMNS = Part(LogColumns, {"user": Text(), "time": Text(), "duration": Nullable(Text())}, nested=True)


def read_length(name: str, value: Length) -> float:
    """A length of time, as a number or a timedelta. It may be infinite."""
    return number(name, numbers(name, value, finite=False, durations=True)[()], least=0, finite=False)


def _saved_network(file: Reader) -> Recurrent:
    sizes = file["_sizes"]
    head = file["_head"]
    require(head.kind in ("parametric", "piecewise") and head.dist in DISTS, "its family is not one of survrnn's")
    require(head.dist == "gompertz" or sizes.shape == "varying", "it has a shape, but its hazard is not Gompertz")
    file["_scaling"].require_columns(file, len(TIMING))
    inputs = file.sizes["columns"] + len(TIMING)
    shared = 0 if sizes.shape == "varying" else 1
    own = module_at_load(file, needed=file["_own"])
    weights = saved_weights(file)

    def build() -> Recurrent:
        return Recurrent(inputs, sizes, np.zeros(head.size), np.ones(head.size), shared, own)

    if own is None:
        return checked_build(build, weights).cpu().double()
    require(weights["embed.0.weight"].shape == (sizes.hidden, inputs), "its weights do not match its network")
    return build().cpu().double()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReturnFit(PrescoredFit):
    """What `survrnn` returns.

    New data is a log. Each of its rows gets the curve of the gap that follows its session, from the user's sessions up
    to that one. Metrics count each session once, and censor last gaps where the log ends.

    Attributes
    ----------
    n_users : int
        The users in the training log; `n` counts their sessions.
    horizon : float
        The span of that log, which by default caps the waits that `forecast` averages.
    validation_concordance : float or None
        Harrell's C on the users who were held out to stop the training, if any were.

    See Also
    --------
    survrnn : Fits one.
    NetworkFit : The learning curve.

    Examples
    --------
    >>> import survstat as ss
    >>> log = ss.nn.simulate_visits(20)
    >>> fit = ss.nn.survrnn("~ rating", log, user="user", time="time", shape=0.01, hidden=4, epochs=2)
    >>> fit.n_users, fit.dist, round(fit.shape, 3), fit.variables
    (20, 'gompertz', 0.01, ['user', 'time', 'rating'])
    """

    kind: ClassVar[str] = "survrnn"

    network: Recurrent = field(metadata=saved(Weights(_saved_network)))
    n_users: int = field(metadata=saved(Whole(least=1)))
    horizon: float = field(metadata=saved(Number(least=0)))
    _head: ParametricHead
    _columns: LogColumns = field(metadata=saved(_SAVED_COLUMNS))
    _sizes: RecurrentArchitecture = field(metadata=saved(Json(lambda raw, file: RecurrentArchitecture(**raw), asdict)))
    _unit: float = field(metadata=saved(Number(least=sys.float_info.min)))
    _dates: bool = field(metadata=saved(Flag()))
    _own: bool = field(metadata=saved(Flag(), "own_network"))

    @property
    def dist(self) -> str:
        """The family of the gaps: "gompertz", "lognormal" or "piecewise"."""
        return self._head.dist

    @property
    def shape(self) -> float | None:
        """The slope of the log hazard in the time away, or None if the network gives each session its own."""
        return None if self._sizes.shape == "varying" else self.network.constants().item() / self._unit

    @property
    def variables(self) -> list[str]:
        """The columns that new data must have."""
        return list(dict.fromkeys([*filter(None, self._columns), *self.design.variables]))

    def _tying_columns(self) -> list[str]:
        return [self._columns.user]

    def _ordering_columns(self) -> list[str]:
        return [self._columns.time]

    def _sessions(self, data: Data, now: Moment | None = None, may_be_empty: bool = False) -> Sessions:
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

    def _rows_of(self, newdata: Data | None, env: Env) -> Rows:
        if newdata is None:
            return super()._rows_of(None, env)
        sessions = self._sessions(newdata, may_be_empty=True)
        x, scores = map(sessions.by_row, self._score(sessions, env))
        complete = ~np.isnan(scores[:, 0])
        return Rows(DesignMatrix.of(x), sessions.table.index, columns={"scores": scores}, complete=complete)

    def _response_of(self, newdata: Data | None, env: Env) -> Surv:
        if newdata is None:
            return self.response
        sessions = self._sessions(newdata, may_be_empty=True)
        return Surv(sessions.by_row(sessions.gaps.time, once=True), sessions.by_row(sessions.gaps.event, once=True))

    def _waits(self, sessions: Sessions, env: Env) -> SurvivalCurves:
        scores = self._score(sessions, env)[1][sessions.latest].T
        return wait_curves(self._head, scores, sessions.absence, sessions.users, self._unit)

    def wait_curves(self, newdata: Data, now: Moment | None = None, *, env: Env = None) -> SurvivalCurves:
        """Give each user's curve of the time from `now` to their return, given that they have been away till then.

        Parameters
        ----------
        newdata : DataFrame
            A log.
        now : number, date or str, optional
            By default, the log's end. Later rows play no part.
        env : mapping, optional
            Outside variables and functions that the formula names.

        Returns
        -------
        SurvivalCurves
            Its `index` has the users.

        Examples
        --------
        >>> import survstat as ss
        >>> log = ss.nn.simulate_visits(20)
        >>> fit = ss.nn.survrnn("~ rating", log, user="user", time="time", shape=0.01, hidden=4, epochs=2)
        >>> fit.wait_curves(log, now="2024-09-01").incidence([7, 30]).shape
        (20, 2)
        """
        return self._waits(self._sessions(newdata, now), env)

    def forecast(
        self,
        newdata: Data,
        now: Moment | None = None,
        *,
        within: Length | None = None,
        horizon: Length | None = None,
        env: Env = None,
    ) -> pd.DataFrame:
        """Say when each user is expected back, given their absence so far.

        Parameters
        ----------
        newdata : DataFrame
            A log.
        now : number, date or str, optional
            By default, the log's end. Later rows play no part.
        within : number or timedelta, optional
            It adds the column `p_return`, the chance of a return that soon.
        horizon : number or timedelta, optional
            Longer waits count as this in the mean; by default, `self.horizon`. Infinity gives the plain mean, which is
            infinite where a Gompertz hazard falls.
        env : mapping, optional
            Outside variables and functions that the formula names.

        Returns
        -------
        DataFrame
            By user: `last_seen`; `absence`, from then to `now`; `wait`, the mean time from `now` to the return; `gap`,
            the sum of those two; and `median_wait`, which is infinite if the user will probably never return.

        Examples
        --------
        >>> import survstat as ss
        >>> log = ss.nn.simulate_visits(20)
        >>> fit = ss.nn.survrnn("~ rating", log, user="user", time="time", shape=0.01, hidden=4, epochs=2)
        >>> fit.forecast(log, now="2024-09-01", within=30).shape
        (20, 6)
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
        """Describe the log, the network and its training.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> log = ss.nn.simulate_visits(20)
        >>> fit = ss.nn.survrnn("~ rating", log, user="user", time="time", shape=0.01, hidden=4, epochs=2)
        >>> str(fit.summary()).splitlines()[0]
        'Recurrent network for return times'
        """
        sizes = self._sizes
        counts = self.counts
        layer = "your own layer" if self._own else "LSTM"
        if sizes.layers > 1:
            layer += f" of {sizes.layers} layers"
        span = f"{self.horizon:,.6g} days" if self._dates else f"{self.horizon:,.6g}"
        facts = {
            "Call": self._facts()["Call"],
            "Log": f"{self.n_users:,} users over {span}",
            "Sessions": counts.facts()["Rows"],
            "Gaps": f"{counts.exact:,} ended by a return, {counts.right:,} censored",
            "Inputs": listing(["timing of sessions", *self.terms], _MOST_TERMS_SHOWN),
            "Network": f"{layer}, {sizes.hidden} units, reading {sizes.history} or more earlier sessions",
            "Hazard": self._describe_hazard(),
        }
        notes = []
        if self.shape is not None and self.shape < 0:
            notes.append(
                "The hazard falls with the time away, so some users never return, and the plain mean gap is infinite."
            )
        return Summary("Recurrent network for return times", facts | self._result_facts(), notes=notes)

    def _describe_hazard(self) -> str:
        if self.dist == "lognormal":
            return "that of a log-normal gap"
        if self.dist == "piecewise":
            return f"piecewise constant, in {self._head.size} pieces"
        if self.shape is None:
            return "Gompertz, with shape given by the network"
        text = f"Gompertz, with shape {self.shape:.3g}"
        if self._dates:
            text += " a day"
        if self._sizes.shape != "shared":
            text += " (fixed)"
        return text
