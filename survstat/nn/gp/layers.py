"""Two layers of sparse variational Gaussian processes, from covariates to each cause's location and log scale."""

from __future__ import annotations

import math

import numpy as np
import torch
from scipy.cluster.vq import vq
from torch import Tensor, nn

from survstat.models.heads.draws import DRAWS
from survstat.nn.drawn import even_normals
from survstat.nn.runtime import as_array, torch_threads

_JITTER = 1e-6
_LEVEL_PRIOR = 2.0  # the prior standard deviation of each intercept, in scales, and of each log scale
_MOST_CLUSTERED = 5000
_BAND_DRAWS = 400
_AT_ONCE = 4096  # rows x draws


def _parameter(*shape: int, fill: float = 0.0) -> nn.Parameter:
    return nn.Parameter(torch.full(shape, fill, dtype=torch.float64))


class Gaussians(nn.Module):
    """The posteriors of `count` vectors whose prior is standard normal. Each has a full covariance."""

    def __init__(self, count: int, size: int, spread: float) -> None:
        super().__init__()
        self.mean, self.log_spread = _parameter(count, size), _parameter(count, size, fill=math.log(spread))
        self.lean = _parameter(count, size, size)

    def root(self) -> Tensor:
        """Cholesky factors. Each row is scaled as a whole, so that a step matters equally to sure and unsure values."""
        size = self.mean.shape[1]
        return (self.lean.tril(-1) / math.sqrt(size) + torch.eye(size).to(self.lean)) * self.log_spread.exp()[..., None]

    def divergence(self) -> Tensor:
        return (self.root().square().sum() + self.mean.square().sum() - self.mean.numel()) / 2 - self.log_spread.sum()


class Layer(nn.Module):
    """Independent processes with one kernel, mixed by a matrix A, so that the outputs have covariance AA' k(u, u').

    k is a squared exponential with a length for each input, plus a linear kernel. A process is its whitened values at
    the inducing points, its slopes, and what the inducing points leave unexplained.
    """

    def __init__(self, inputs: int, outputs: int, points: int, amplitude: float) -> None:
        super().__init__()
        self.inducing = _parameter(points, inputs)
        self.log_lengths, self.log_slope = _parameter(inputs), _parameter(1)
        self.mixing = nn.Parameter(amplitude * torch.eye(outputs, dtype=torch.float64))
        self.values = Gaussians(outputs, points + inputs, 0.1)

    def moments(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior mean and standard deviation of each process at rows of inputs, before mixing."""
        width = math.sqrt(max(u.shape[1], 1))
        shrink, points = (-self.log_lengths).exp() / width, len(self.inducing)
        both = torch.cat([self.inducing, u]) * shrink
        halves = both.square().sum(1, keepdim=True) / 2
        kernel = (both @ both[:points].T - halves - halves[:points].T).clamp(max=0).exp()
        root = torch.linalg.cholesky_ex(kernel[:points] + _JITTER * torch.eye(points).to(u))[0]
        whitened = torch.linalg.solve_triangular(root.T, kernel[points:], upper=True, left=False)
        features = torch.cat([whitened, u * (self.log_slope.exp() / width)], 1)
        unexplained = (1 - whitened.square().sum(1, keepdim=True)).clamp(min=_JITTER)
        variance = unexplained + (features @ self.values.root()).square().sum(2).T
        return features @ self.values.mean.T, variance.sqrt()

    def penalty(self) -> Tensor:
        """The divergence from the prior, and standard normal priors on the kernel's logarithms."""
        return self.values.divergence() + (self.log_lengths.square().sum() + self.log_slope.square().sum()) / 2


class DeepGP(nn.Module):
    """Its outputs are 0 at the covariate-free fit, and its locations are in units of that fit's scales."""

    projection: Tensor
    normals: Tensor
    band_normals: Tensor

    def __init__(self, inputs: int, latent: int, causes: int, points: int) -> None:
        super().__init__()
        self.first, self.second = Layer(inputs, latent, points, 0.5), Layer(latent, causes, points, 0.5)
        self.levels = Gaussians(1, 2 * causes, 0.02)
        self.log_noise = _parameter(1, fill=math.log(0.05))
        self.log_gains = _parameter(latent)
        self.register_buffer("projection", torch.zeros(inputs, latent, dtype=torch.float64))
        self.sizes = {"latent": latent, "inducing": points}
        self._parts = [causes, 2 * causes, latent, latent]  # of the normal numbers that make a draw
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

    def locations(self, x: Tensor) -> np.ndarray:
        """Causes x rows, with each layer at its posterior mean."""
        with torch_threads(1), torch.no_grad():
            scores = torch.cat([self._draw(some, x.new_zeros(1, 1, sum(self._parts))) for some in x.split(_AT_ONCE)])
        return as_array(scores).T[: self._parts[0]]

    def _draw(self, x: Tensor, normals: Tensor) -> Tensor:
        second, level, first, noise = normals.split(self._parts, 2)
        mean, spread = self.first.moments(x)
        z = (x @ self.projection) * self.log_gains.exp() + (mean + spread * first) @ self.first.mixing.T
        z = z + self.log_noise.exp() * noise
        mean, spread = (part.unflatten(0, z.shape[:2]) for part in self.second.moments(z.flatten(0, 1)))
        location = (mean + spread * second) @ self.second.mixing.T
        levels = _LEVEL_PRIOR * (self.levels.mean + level @ self.levels.root()[0].T)
        return (torch.cat([location, torch.zeros_like(location)], 2) + levels).permute(1, 2, 0).flatten(1)

    def penalty(self) -> Tensor:
        """What the evidence lower bound takes from the expected log-likelihood."""
        return self.first.penalty() + self.second.penalty() + self.levels.divergence()
