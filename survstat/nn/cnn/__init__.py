"""A convolutional network on patches of images, joined with covariates."""

from survstat.nn.cnn.fit import ImageFit
from survstat.nn.cnn.fitter import survcnn

__all__ = ["ImageFit", "survcnn"]
