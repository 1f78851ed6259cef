"""A recurrent network for the time until a user returns."""

from survstat.nn.rnn.backtest import Backtest, backtest_returns
from survstat.nn.rnn.fit import ReturnFit
from survstat.nn.rnn.fitter import survrnn

__all__ = ["Backtest", "ReturnFit", "backtest_returns", "survrnn"]
