"""Pointwise confidence limits for survival probabilities."""

import numpy as np
from scipy.special import expit, logit, ndtri

from survstat._util.arguments import number
from survstat._util.errors import InputError

CONF_TYPES = ("log", "log-log", "plain", "logit", "arcsin")


def normal_quantile(name: str, level: float) -> float:
    """The half-width, in standard errors, of a two-sided interval at `level`."""
    if not 0 < number(name, level) < 1:
        raise InputError(f"{name} must lie between 0 and 1, such as 0.95, not {level}")
    return float(ndtri(0.5 + level / 2))


def limits(survival: np.ndarray, error: np.ndarray, z: float, conf_type: str) -> tuple[np.ndarray, np.ndarray]:
    """The limits on one of R's scales, where `error` is the standard error of log S. NaN if only S is 0."""
    with np.errstate(all="ignore"):
        s = np.where(survival > 0, survival, np.nan)
        margin = np.multiply.outer([-z, z], error)
        if conf_type == "log":
            ends = s * np.exp(margin)
        elif conf_type == "plain":
            ends = s * (1 + margin)
        elif conf_type == "log-log":
            ends = s ** np.exp(margin / np.log(s))
        elif conf_type == "logit":
            ends = expit(logit(s) + margin / (1 - s))
        else:
            ends = np.sin(np.clip(np.arcsin(np.sqrt(s)) + margin / 2 * np.sqrt(s / (1 - s)), 0, np.pi / 2)) ** 2
    lower, upper = np.where(error == 0, survival, np.clip(ends, 0, 1))
    return lower, upper


def upper_limit_near_zero(cumhaz: np.ndarray, error: np.ndarray, z: float, conf_type: str) -> np.ndarray:
    """The upper limit where S rounds to 0, from -log S and its standard error. It is 0 if they have overflowed too."""
    with np.errstate(all="ignore"):
        if conf_type == "log-log":
            upper = np.exp(-cumhaz * np.exp(-z * error / cumhaz))
        elif conf_type in ("log", "logit"):
            upper = np.exp(np.minimum(z * error - cumhaz, 0))
        else:
            upper = np.zeros(np.shape(cumhaz))
    return np.where(np.isfinite(error), upper, 0)
