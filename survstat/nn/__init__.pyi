# The public names. `__init__.py` reads this list, and imports each name when it is first used.

from survstat.nn.cnn import ImageFit as ImageFit
from survstat.nn.cnn import survcnn as survcnn
from survstat.nn.gp import DeepGPFit as DeepGPFit
from survstat.nn.gp import deepgp as deepgp
from survstat.nn.latent import DeepLatentFit as DeepLatentFit
from survstat.nn.latent import deeplatent as deeplatent
from survstat.nn.losses import SurvivalLoss as SurvivalLoss
from survstat.nn.net.fit import SurvnetFit as SurvnetFit
from survstat.nn.net.fitter import survnet as survnet
from survstat.nn.rnn import Backtest as Backtest
from survstat.nn.rnn import ReturnFit as ReturnFit
from survstat.nn.rnn import backtest_returns as backtest_returns
from survstat.nn.rnn import survrnn as survrnn
from survstat.nn.simulated import simulate_slides as simulate_slides
from survstat.nn.simulated import simulate_visits as simulate_visits
from survstat.nn.training.callbacks import Checkpoint as Checkpoint
from survstat.nn.training.callbacks import Epoch as Epoch
from survstat.nn.training.callbacks import Log as Log
from survstat.nn.training.callbacks import PlotCurves as PlotCurves
from survstat.nn.training.fit import NetworkFit as NetworkFit
from survstat.nn.training.layers import mlp as mlp
from survstat.nn.training.trainer import Schedule as Schedule
from survstat.nn.training.trainer import train as train

__all__: list[str]
