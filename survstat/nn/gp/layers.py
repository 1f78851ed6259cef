"""Two layers of sparse variational Gaussian processes, from covariates to each cause's location and log scale."""

from __future__ import annotations

import math

import numpy as np
import torch
from scipy.cluster.vq import vq
from torch import Tensor, nn

from survstat.learners.heads.draws import DRAWS
from survstat.nn.training.drawn import even_normals
from survstat.nn.training.runtime import as_array, torch_threads

_JITTER = 1e-6  # added to the kernel's diagonal, since inducing points may coincide

# Priors
_LEVEL_PRIOR = 2.0  # the standard deviation of each intercept, in scales, and of each log scale
_WISHART_POWER = 2.0  # an output with no effect keeps the uncertainty of about this many parameters

# Starting values. The posteriors start narrow, so that the first gradients are not drowned by their noise.
_AMPLITUDE = 0.5  # a process's prior standard deviation
_SCALE_AMPLITUDE = 0.125  # that of a log scale, which is smaller since most data have nearly one scale
_PROCESS_SD = 0.1
_LEVEL_SD = 0.02
_NOISE_SD = 0.05  # between the layers
_MOST_CLUSTERED = 5000  # rows, which are enough to place the inducing points
_KMEANS_STEPS = 10

_BAND_DRAWS = 400  # ten in each tail of a 95% band

# The sizes of temporary arrays
_AT_ONCE = 65_536  # rows x draws
_PANEL = 48  # columns of a Cholesky factor
_CACHED = 150_000  # cells, which stay in the cache
_FEWEST_ROWS = 1024


def _parameter(*shape: int, fill: float = 0.0) -> nn.Parameter:
    return nn.Parameter(torch.full(shape, fill, dtype=torch.float64))


def _squares(values: Tensor, count: int) -> Tensor:
    """Each row's sums of squares over `count` equal runs of columns. A norm makes no copy of them."""
    norms: Tensor = torch.linalg.vector_norm(values.unflatten(1, (count, -1)), dim=2)
    return norms * norms


class GaussianPosteriors(nn.Module):
    """The posteriors of `count` vectors whose prior is standard normal. Each has a full covariance."""

    def __init__(self, count: int, size: int, sd: float) -> None:
        super().__init__()
        self.mean = _parameter(count, size)
        self.log_spread = _parameter(count, size, fill=math.log(sd))  # of the Cholesky factors' diagonals
        self.lean = _parameter(count, size, size)  # their entries below the diagonal, relative to it

    def _unscaled(self) -> Tensor:
        size = self.mean.shape[1]
        below = self.lean.new_full((size, size), 1 / math.sqrt(size)).tril_(-1)
        return torch.addcmul(torch.eye(size, dtype=below.dtype, device=below.device), self.lean, below)

    def root(self, scales: Tensor | float = 1.0) -> Tensor:
        """Cholesky factors. Each row is scaled as a whole, so that a step matters equally to sure and unsure values."""
        return self._unscaled() * (self.log_spread.exp() * scales)[..., None]

    def divergence(self) -> Tensor:
        """Kullback and Leibler's, from the prior."""
        sds: Tensor = torch.linalg.vector_norm(self._unscaled(), dim=2) * self.log_spread.exp()
        return ((sds.square() + self.mean.square()).sum() - self.mean.numel()) / 2 - self.log_spread.sum()


class SparseGPLayer(nn.Module):
    """Independent processes with one kernel, mixed by a matrix A, so that the outputs have covariance AA' k(u, u').

    k is a squared exponential with a length for each input, plus a linear kernel. A process is its whitened values at
    the inducing points, its slopes, and what the inducing points leave unexplained.
    """

    def __init__(self, inputs: int, points: int, amplitudes: list[float]) -> None:
        super().__init__()
        self.inducing = _parameter(points, inputs)
        self.log_lengths = _parameter(inputs)
        self.log_slope = _parameter(1)
        self.mixing = nn.Parameter(torch.eye(len(amplitudes)).double() * torch.tensor(amplitudes, dtype=torch.float64))
        self.values = GaussianPosteriors(len(amplitudes), points + inputs, _PROCESS_SD)

    def moments(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior mean and standard deviation of each process at rows of inputs, before mixing.

        Lengths and slopes scale the weights and never `u`, so that a wide first layer needs no gradient in its inputs.
        """
        inputs = max(u.shape[1], 1)
        count, size = self.values.mean.shape
        points = len(self.inducing)
        linear = size - points  # the number of slopes

        # -|u - z|^2 / 2 in units of the lengths, for inducing points z, is u.z - |z|^2 / 2 - |u|^2 / 2.
        precisions = (-2 * self.log_lengths).exp()[:, None] / inputs
        scaled_points = self.inducing.T * precisions
        point_terms = (self.inducing.T * scaled_points).sum(0) / -2

        def kernel(rows: Tensor) -> Tensor:
            exponent = torch.addmm(point_terms, rows, scaled_points).sub_((rows * rows) @ precisions, alpha=0.5)
            return exponent.clamp_(max=0).exp_()

        identity = torch.eye(points, device=u.device).to(u)
        prior_root = torch.linalg.cholesky_ex(kernel(self.inducing) + _JITTER * identity)[0]
        whiten = torch.linalg.solve_triangular(prior_root.T, identity, upper=True)
        scales = torch.cat([u.new_ones(points), (self.log_slope.exp() / math.sqrt(inputs)).expand(linear)])
        inducing_means, slope_means = (self.values.mean * scales).T.split([points, linear])

        # The posterior variance is |(whitened kernel, u) @ root|^2. The roots are lower triangular, so they are cut
        # into panels of columns: only the first meets the kernel, and each later one needs fewer of the inputs.
        starts = range(_PANEL, linear, _PANEL)
        widths = np.diff([-points, *starts, linear]).tolist()
        first_panel, *others = self.values.root(scales).transpose(0, 1).split(widths, 2)
        first_on_kernel, first_on_inputs = first_panel.flatten(1).split([points, linear])
        later_panels = {start: panel[points + start :].flatten(1) for start, panel in zip(starts, others, strict=True)}

        def block(rows: Tensor) -> tuple[Tensor, Tensor]:
            whitened = kernel(rows) @ whiten
            unexplained = (1 - _squares(whitened, 1)).clamp(min=_JITTER)
            variance = unexplained + _squares((rows @ first_on_inputs).addmm_(whitened, first_on_kernel), count)
            for start, panel in later_panels.items():
                variance = variance + _squares(rows[:, start:] @ panel, count)
            return torch.addmm(rows @ slope_means, whitened, inducing_means), variance.sqrt()

        step = max(_CACHED // first_on_inputs.shape[1], _FEWEST_ROWS)
        if len(u) <= step:
            return block(u)
        means, sds = zip(*map(block, u.split(step)), strict=True)
        return torch.cat(means), torch.cat(sds)

    def penalty(self) -> Tensor:
        """The divergence from the prior, and standard normal priors on the kernel's logarithms."""
        return self.values.divergence() + (self.log_lengths.square().sum() + self.log_slope.square().sum()) / 2


class DeepGP(nn.Module):
    """Its outputs are 0 at the covariate-free fit, and its locations are in units of that fit's scales.

    The second layer has a process for each cause's location and then, if the `scale_varies`, for each log scale.
    """

    projection: Tensor
    normals: Tensor
    band_normals: Tensor

    def __init__(self, inputs: int, latent: int, causes: int, points: int, scale_varies: bool = True) -> None:
        super().__init__()
        amplitudes = [_AMPLITUDE] * causes
        if scale_varies:
            amplitudes += [_SCALE_AMPLITUDE] * causes
        self.first = SparseGPLayer(inputs, points, [_AMPLITUDE] * latent)
        self.second = SparseGPLayer(latent, points, amplitudes)
        self.levels = GaussianPosteriors(1, 2 * causes, _LEVEL_SD)
        self.log_noise = _parameter(1, fill=math.log(_NOISE_SD))
        self.log_gains = _parameter(latent)
        self.register_buffer("projection", torch.zeros(inputs, latent, dtype=torch.float64))
        self.scale_varies = scale_varies
        self.sizes = {"latent": latent, "inducing": points}
        self._parts = [len(amplitudes), 2 * causes, latent, latent]  # of the normal numbers that make a draw
        for name, count in (("normals", DRAWS), ("band_normals", _BAND_DRAWS)):
            self.register_buffer(name, torch.zeros(count, sum(self._parts), dtype=torch.float64))

    def place(self, x: np.ndarray, random: np.random.Generator) -> None:
        """Fix the draws. Start the inducing points at k-means centres of `x`, and the first mean along its axes."""
        for normals in (self.normals, self.band_normals):
            normals.copy_(even_normals(len(normals), normals.shape[1], random))
        x = x[random.permutation(len(x))[:_MOST_CLUSTERED]]
        points, latent = self.second.inducing.shape
        if not x.shape[1]:
            return
        distinct = x[np.sort(np.unique(x, axis=0, return_index=True)[1])]
        centres = distinct[np.arange(points) % len(distinct)]
        for _ in range(_KMEANS_STEPS):
            members = vq(x, centres)[0] == np.arange(points)[:, None]
            centres = (members @ x + centres) / (members.sum(axis=1, keepdims=True) + 1)
        _, lengths, axes = np.linalg.svd(x, full_matrices=False)
        # An axis's sign is arbitrary. Fix it by a direction to which no axis is likely to be orthogonal.
        axes = axes[:latent] * np.sign(axes[:latent] @ np.sqrt(np.arange(x.shape[1]) + np.e))[:, None]
        with torch.no_grad():
            self.projection[:, : len(axes)] = torch.tensor(axes.T / np.maximum(lengths[:latent] / np.sqrt(len(x)), 1))
            self.first.inducing.copy_(torch.tensor(centres))
            self.second.inducing.copy_(self.first.inducing @ self.projection)
            self.second.inducing[:, len(axes) :] = torch.tensor(random.normal(0, 0.5, (points, latent - len(axes))))

    def forward(self, x: Tensor, bands: bool = False) -> Tensor:
        """Rows x scores: by a new pair of opposite draws for each row in training, and otherwise by the fixed ones."""
        if self.training:
            normals = torch.randn(1, len(x), sum(self._parts), dtype=x.dtype, device=x.device)
            return self._draw(x, torch.cat([normals, -normals]))
        normals = self.band_normals if bands else self.normals
        return torch.cat([self._draw(some, normals[:, None]) for some in x.split(_AT_ONCE // len(normals))])

    def typical_scores(self, x: Tensor) -> np.ndarray:
        """The causes' locations and then their log scales, x rows, with each layer at its posterior mean."""
        with torch_threads(1), torch.no_grad():
            scores = torch.cat([self._draw(some, x.new_zeros(1, 1, sum(self._parts))) for some in x.split(_AT_ONCE)])
        return as_array(scores).T

    def _draw(self, x: Tensor, normals: Tensor) -> Tensor:
        """Rows x (scores x draws), from standard normals that are draws x (rows or 1) x parts."""
        second, level, first, noise = normals.split(self._parts, 2)
        mean, sd = self.first.moments(x)
        z = (x @ self.projection) * self.log_gains.exp() + (mean + sd * first) @ self.first.mixing.T
        z = z + self.log_noise.exp() * noise
        mean, sd = (part.unflatten(0, z.shape[:2]) for part in self.second.moments(z.flatten(0, 1)))
        outputs = (mean + sd * second) @ self.second.mixing.T
        levels = _LEVEL_PRIOR * (self.levels.mean + level @ self.levels.root()[0].T)
        outputs = nn.functional.pad(outputs, (0, levels.shape[2] - outputs.shape[2]))
        return (outputs + levels).permute(1, 2, 0).flatten(1)

    def penalty(self) -> Tensor:
        """What the evidence lower bound takes from the expected log-likelihood.

        The outputs' covariance has a Wishart prior. Without one, the bound sets to 0 an effect that the data cannot
        show, and the bands then treat it as known to be 0.
        """
        mixing = self.second.mixing
        wishart: Tensor = mixing.square().sum() / 2 - _WISHART_POWER * torch.linalg.slogdet(mixing)[1]
        return self.first.penalty() + self.second.penalty() + self.levels.divergence() + wishart
