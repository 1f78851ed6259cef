"""The deep multi-task Gaussian process."""

from survstat.nn.gp.fit import DeepGPFit
from survstat.nn.gp.fitter import deepgp

__all__ = ["DeepGPFit", "deepgp"]
