"""Score tests of a formula's terms in a self-tuned MTLR. docs/methods/mtlr.md has the derivations.

Every array has a first axis over terms of the formula that have equally many columns.
"""

import numpy as np
from scipy.special import chdtrc

# The softmax shows a strong proportional effect as one that fades by up to about a third. That is no change with time.
# This is the first cosine's coefficient in such a fade, as a share of the mean effect.
_ALLOWED_FADE = 0.15
_TESTED_SHAPES = 3  # the mean, a trend, and a hump
_MEAN_SHARE = 0.8  # of the level of the overall test, spent on the mean effect rather than on its change
_RANK_TOLERANCE = 1e-7  # below this share of the greatest eigenvalue, a direction has no information
_LEAST_INFORMATION = 1e-10


def _pseudo_inverse(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of symmetric matrices, and their ranks."""
    values, vectors = np.linalg.eigh(matrices)
    kept = values > np.maximum(_RANK_TOLERANCE * values[:, -1:], _LEAST_INFORMATION)
    inverted = np.divide(1, values, out=np.zeros(values.shape), where=kept)
    return vectors * inverted[:, None] @ vectors.mT, kept.sum(axis=1)


def _form(left: np.ndarray, matrices: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left.mT @ matrices @ right)[:, 0, 0]


def _p_value(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    return np.where(df > 0, chdtrc(np.maximum(df, 1), np.maximum(statistic, 0)), np.nan)


def _block_diagonal(blocks: np.ndarray) -> np.ndarray:
    """From formula terms x columns x a x b."""
    count, columns, a, b = blocks.shape
    return np.einsum("tcab,cd->tcadb", blocks, np.eye(columns)).reshape(count, columns * a, columns * b)


def _either(p_mean: np.ndarray, p_change: np.ndarray) -> np.ndarray:
    """Sidak's combination of two independent tests, with unequal shares of the level."""
    with np.errstate(divide="ignore"):
        logs = np.fmax(np.log1p(-p_mean) / _MEAN_SHARE, np.log1p(-p_change) / (1 - _MEAN_SHARE))
    return np.where(np.isnan(p_change), p_mean, 0.0 - np.expm1(logs))


def score_tests(
    mode: np.ndarray, inverse_hessian: np.ndarray, covariance: np.ndarray, to_shapes: np.ndarray, bias: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The p-values of no effect at any time, and of an effect that does not change with time.

    Parameters
    ----------
    mode : ndarray
        The coefficients of each term's columns, end to end, under a standard normal prior.
    inverse_hessian, covariance : ndarray
        Their block of the inverse of the penalised Hessian, and of the sandwich.
    to_shapes : ndarray
        Terms x columns x causes x time shapes x coefficients: the log hazard ratio that each one gives.
    bias : ndarray
        Terms x columns x causes x time shapes: how far that ratio may be off for lack of fit.
    """
    count, columns, causes, shapes, size = to_shapes.shape
    # Taking the term's own prior out leaves what the data say, with the other terms integrated out.
    precision = np.linalg.inv(inverse_hessian)
    prior = np.eye(precision.shape[-1])
    from_shapes = np.linalg.pinv(to_shapes.reshape(count, columns, causes * shapes, size))
    tested = min(shapes, _TESTED_SHAPES)
    directions = _block_diagonal(from_shapes).reshape(count, len(prior), columns * causes, shapes)[..., :tested]
    directions = directions.swapaxes(2, 3).reshape(count, len(prior), -1)
    score = directions.mT @ precision @ mode[..., None]
    information = directions.mT @ (precision - prior) @ directions
    variance = directions.mT @ (precision @ covariance @ precision - prior) @ directions

    width = columns * causes
    mean = slice(width)
    change = slice(width, None)
    weight, df = _pseudo_inverse(variance[:, mean, mean])
    p_mean = _p_value(_form(score[:, mean], weight, score[:, mean]), df)
    if tested == 1:
        return p_mean, np.full(count, np.nan)

    mean_inverse = _pseudo_inverse(information[:, mean, mean])[0]
    adjust = np.eye(tested * width)[change] - information[:, change, mean] @ mean_inverse @ np.eye(tested * width)[mean]
    bias = bias.reshape(count, width, shapes)[..., :tested].mT.reshape(count, -1, 1)
    biased_score = adjust @ information @ bias
    weight, df = _pseudo_inverse(adjust @ variance @ adjust.mT + biased_score @ biased_score.mT)
    score_of_change = adjust @ score
    # What that score would be if the mean effect had a trend of its own size.
    fading = adjust @ information[:, :, width : 2 * width] @ mean_inverse @ score[:, mean]
    fade = _form(fading, weight, score_of_change) / np.maximum(_form(fading, weight, fading), _LEAST_INFORMATION)
    left = score_of_change - np.clip(fade, 0, _ALLOWED_FADE)[:, None, None] * fading
    p_change = _p_value(_form(left, weight, left), df)
    return _either(p_mean, p_change), p_change
