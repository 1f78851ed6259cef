"""The generative model of covariates and times."""

from survstat.nn.latent.fit import DeepLatentFit
from survstat.nn.latent.fitter import deeplatent

__all__ = ["DeepLatentFit", "deeplatent"]
