"""Gaussian layers that generate covariates and times, and the networks that infer them from covariates."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from survstat.learners.heads.draws import DRAWS
from survstat.nn.latent.columns import BINARY, START_SD, CovariateModel
from survstat.nn.training.layers import mlp

_MOST_LOG_SD = 4  # a soft limit either way, so that no density overflows
_POSTERIOR_LOG_SD = -1  # at the start: narrower than the prior, so that the first draws carry some signal
_JITTER = 1e-8  # for when there are more causes than latent variables


class GaussianLayer(nn.Module):
    """The mean and log standard deviation of a layer: a linear function of its inputs, plus a small network's."""

    def __init__(self, inputs: int, hidden: Sequence[int], size: int, log_sd: float) -> None:
        super().__init__()
        self.linear = nn.Parameter(START_SD * torch.randn(inputs, 2 * size) / inputs**0.5)
        self.bent = mlp(inputs, hidden, 2 * size)
        self._log_sd = log_sd

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_sd = (inputs @ self.linear + self.bent(inputs)).chunk(2, 1)
        return mean, _MOST_LOG_SD * ((log_sd + self._log_sd) / _MOST_LOG_SD).tanh()


class DeepLatent(nn.Module):
    """`latent` lists the layers from the one next to the data. Its scores are those of a `DrawsHead`."""

    normals: Tensor

    def __init__(self, kinds: Sequence[int], latent: Sequence[int], hidden: Sequence[int], causes: int) -> None:
        super().__init__()
        binary = [j for j, kind in enumerate(kinds) if kind == BINARY]
        self.sizes = {"latent": list(latent), "hidden": list(hidden), "binary": binary}
        self.columns = CovariateModel(kinds, latent[0])
        inputs = 1 + self.columns.n_slots + len(kinds)
        self.up = nn.ModuleList(
            GaussianLayer(below, hidden, size, _POSTERIOR_LOG_SD) for below, size in pairwise([inputs, *latent])
        )
        self.down = nn.ModuleList(GaussianLayer(above, hidden, size, 0) for size, above in pairwise(latent))
        self.slopes = nn.Parameter(START_SD * torch.randn(causes, latent[0]))
        self.levels = nn.Parameter(torch.zeros(2, causes, 1))
        self.register_buffer("normals", torch.zeros(DRAWS, causes))
        self.double()

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The first layer's mean and log standard deviation, given the values that are known."""
        inputs = torch.cat([x.new_ones(len(x), 1), self.columns.slots(x), x.isnan().to(x)], 1)
        return self.up[0](inputs)  # type: ignore[no-any-return]

    def scores(self, mean: Tensor, log_sd: Tensor) -> Tensor:
        """The causes' locations are linear in a Gaussian layer, so only as many numbers as causes need drawing."""
        loadings = self.slopes * log_sd.exp()[:, None]
        identity = torch.eye(len(self.slopes), device=mean.device).to(mean)
        root = torch.linalg.cholesky_ex(loadings @ loadings.mT + _JITTER * identity)[0]
        location = (mean @ self.slopes.T)[..., None] + root @ self.normals.T
        return (torch.stack([location, torch.zeros_like(location)], 1) + self.levels).flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        return self.scores(*self.encode(x))

    def covariate_bound(self, x: Tensor, mean: Tensor, log_sd: Tensor) -> Tensor:
        """Each row's evidence lower bound for its known covariates, by one draw, and up to a constant."""
        z = mean + log_sd.exp() * torch.randn_like(mean)
        bound = self.columns.log_likelihood(x, z) + log_sd.sum(1)
        for level, down in enumerate(self.down, 1):
            mean, log_sd = self.up[level](z)
            above = mean + log_sd.exp() * torch.randn_like(mean)
            prior_mean, prior_log_sd = down(above)
            log_prior = -prior_log_sd - ((z - prior_mean) / prior_log_sd.exp()).square() / 2
            bound = bound + log_sd.sum(1) + log_prior.sum(1)
            z = above
        return bound - z.square().sum(1) / 2
