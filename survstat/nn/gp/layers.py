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

_JITTER = 1e-6
_LEVEL_PRIOR = 2.0  # the prior standard deviation of each intercept, in scales, and of each log scale
_AMPLITUDE = 0.5  # the prior standard deviation that a process starts with, and then learns
_SPREAD_AMPLITUDE = 0.125  # that of a log scale, which is smaller since most data have nearly one spread
_WISHART_POWER = 2.0  # an output with no effect keeps the uncertainty of about this many parameters
_MOST_CLUSTERED = 5000
_BAND_DRAWS = 400
_AT_ONCE = 65_536  # rows x draws
_PANEL = 48  # columns
# The cells and the rows of a layer's temporary arrays
_CACHED = 150_000
_FEWEST_ROWS = 1024


def _parameter(*shape: int, fill: float = 0.0) -> nn.Parameter:
    return nn.Parameter(torch.full(shape, fill, dtype=torch.float64))


def _squares(values: Tensor, count: int) -> Tensor:
    """Each row's sums of squares over `count` equal runs of columns. A norm makes no copy of them."""
    norms: Tensor = torch.linalg.vector_norm(values.unflatten(1, (count, -1)), dim=2)
    return norms * norms


class Gaussians(nn.Module):
    """The posteriors of `count` vectors whose prior is standard normal. Each has a full covariance."""

    def __init__(self, count: int, size: int, spread: float) -> None:
        super().__init__()
        self.mean = _parameter(count, size)
        self.log_spread = _parameter(count, size, fill=math.log(spread))
        self.lean = _parameter(count, size, size)

    def _unscaled(self) -> Tensor:
        size = self.mean.shape[1]
        below = self.lean.new_full((size, size), 1 / math.sqrt(size)).tril_(-1)
        return torch.addcmul(torch.eye(size, dtype=below.dtype, device=below.device), self.lean, below)

    def root(self, scales: Tensor | float = 1.0) -> Tensor:
        """Cholesky factors. Each row is scaled as a whole, so that a step matters equally to sure and unsure values."""
        return self._unscaled() * (self.log_spread.exp() * scales)[..., None]

    def divergence(self) -> Tensor:
        spreads = torch.linalg.vector_norm(self._unscaled(), dim=2) * self.log_spread.exp()
        return ((spreads.square() + self.mean.square()).sum() - self.mean.numel()) / 2 - self.log_spread.sum()  # type: ignore[no-any-return]


class Layer(nn.Module):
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
        self.values = Gaussians(len(amplitudes), points + inputs, 0.1)

    def moments(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior mean and standard deviation of each process at rows of inputs, before mixing.

        Lengths and slopes scale the weights and never `u`, so that a wide first layer needs no gradient in its inputs.
        """
        inputs = max(u.shape[1], 1)
        count, size = self.values.mean.shape
        points = len(self.inducing)
        curvature = (-2 * self.log_lengths).exp()[:, None] / inputs
        identity = torch.eye(points, device=u.device).to(u)
        pulls = self.inducing.T * curvature
        halves = (self.inducing.T * pulls).sum(0) / -2

        def kernel(rows: Tensor) -> Tensor:
            return torch.addmm(halves, rows, pulls).sub_((rows * rows) @ curvature, alpha=0.5).clamp_(max=0).exp_()

        root = torch.linalg.cholesky_ex(kernel(self.inducing) + _JITTER * identity)[0]
        whiten = torch.linalg.solve_triangular(root.T, identity, upper=True)
        scales = torch.cat([u.new_ones(points), (self.log_slope.exp() / math.sqrt(inputs)).expand(size - points)])
        mean, slopes = (self.values.mean * scales).T.split([points, size - points])
        # The roots are triangular, so each panel of their columns needs fewer inputs than the one before.
        starts = range(_PANEL, size - points, _PANEL)
        first, *rest = (
            self.values.root(scales).transpose(0, 1).split(np.diff([-points, *starts, size - points]).tolist(), 2)
        )
        top, near = first.flatten(1).split([points, size - points])
        far = {j: panel[points + j :].flatten(1) for j, panel in zip(starts, rest, strict=True)}

        def some(rows: Tensor) -> tuple[Tensor, Tensor]:
            whitened = kernel(rows) @ whiten
            variance = (1 - _squares(whitened, 1)).clamp(min=_JITTER)
            variance = variance + _squares((rows @ near).addmm_(whitened, top), count)
            for j, panel in far.items():
                variance = variance + _squares(rows[:, j:] @ panel, count)
            return torch.addmm(rows @ slopes, whitened, mean), variance.sqrt()

        step = max(_CACHED // near.shape[1], _FEWEST_ROWS)
        if len(u) <= step:
            return some(u)
        means, spreads = zip(*map(some, u.split(step)), strict=True)
        return torch.cat(means), torch.cat(spreads)

    def penalty(self) -> Tensor:
        """The divergence from the prior, and standard normal priors on the kernel's logarithms."""
        return self.values.divergence() + (self.log_lengths.square().sum() + self.log_slope.square().sum()) / 2


class DeepGP(nn.Module):
    """Its outputs are 0 at the covariate-free fit, and its locations are in units of that fit's scales.

    The second layer has a process for each cause's location and then, if the `spread_varies`, for each log scale.
    """

    projection: Tensor
    normals: Tensor
    band_normals: Tensor

    def __init__(self, inputs: int, latent: int, causes: int, points: int, spread_varies: bool = True) -> None:
        super().__init__()
        amplitudes = [_AMPLITUDE] * causes + [_SPREAD_AMPLITUDE] * causes * spread_varies
        self.first = Layer(inputs, points, [_AMPLITUDE] * latent)
        self.second = Layer(latent, points, amplitudes)
        self.levels = Gaussians(1, 2 * causes, 0.02)
        self.log_noise = _parameter(1, fill=math.log(0.05))
        self.log_gains = _parameter(latent)
        self.register_buffer("projection", torch.zeros(inputs, latent, dtype=torch.float64))
        self.spread_varies = spread_varies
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
        for _ in range(10):
            members = vq(x, centres)[0] == np.arange(points)[:, None]
            centres = (members @ x + centres) / (members.sum(axis=1, keepdims=True) + 1)
        _, lengths, axes = np.linalg.svd(x, full_matrices=False)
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
        second, level, first, noise = normals.split(self._parts, 2)
        mean, spread = self.first.moments(x)
        z = (x @ self.projection) * self.log_gains.exp() + (mean + spread * first) @ self.first.mixing.T
        z = z + self.log_noise.exp() * noise
        mean, spread = (part.unflatten(0, z.shape[:2]) for part in self.second.moments(z.flatten(0, 1)))
        outputs = (mean + spread * second) @ self.second.mixing.T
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
