"""Gaussian layers that generate covariates and times, and the networks that infer them from covariates."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from survstat.learners.heads.draws import DRAWS
from survstat.nn.latent.columns import Columns
from survstat.nn.training.layers import mlp


class Gaussian(nn.Module):
    """The mean and log standard deviation of a layer: a linear function of its inputs, plus a small network's."""

    def __init__(self, inputs: int, hidden: Sequence[int], size: int, log_spread: float) -> None:
        super().__init__()
        self.linear = nn.Parameter(0.1 * torch.randn(inputs, 2 * size) / inputs**0.5)
        self.bent = mlp(inputs, hidden, 2 * size)
        self._log_spread = log_spread

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_spread = (inputs @ self.linear + self.bent(inputs)).chunk(2, 1)
        return mean, 4 * ((log_spread + self._log_spread) / 4).tanh()


class DeepLatent(nn.Module):
    """`latent` lists the layers from the one next to the data. Its scores are those of a `DrawsHead`."""

    normals: Tensor

    def __init__(self, kinds: Sequence[int], latent: Sequence[int], hidden: Sequence[int], causes: int) -> None:
        super().__init__()
        binary = [j for j, kind in enumerate(kinds) if kind == 1]
        self.sizes = {"latent": list(latent), "hidden": list(hidden), "binary": binary}
        self.columns = Columns(kinds, latent[0])
        inputs = 1 + self.columns.n_slots + len(kinds)
        self.up = nn.ModuleList(Gaussian(below, hidden, size, -1) for below, size in pairwise([inputs, *latent]))
        self.down = nn.ModuleList(Gaussian(above, hidden, size, 0) for size, above in pairwise(latent))
        self.slopes = nn.Parameter(0.1 * torch.randn(causes, latent[0]))
        self.levels = nn.Parameter(torch.zeros(2, causes, 1))
        self.register_buffer("normals", torch.zeros(DRAWS, causes))
        self.double()

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The first layer's mean and log standard deviation, given the values that are known."""
        inputs = torch.cat([x.new_ones(len(x), 1), self.columns.slots(x), x.isnan().to(x)], 1)
        return self.up[0](inputs)  # type: ignore[no-any-return]

    def scores(self, mean: Tensor, log_spread: Tensor) -> Tensor:
        """The causes' locations are linear in a Gaussian layer, so only as many numbers as causes need drawing."""
        loadings = self.slopes * log_spread.exp()[:, None]
        root = torch.linalg.cholesky_ex(
            loadings @ loadings.mT + 1e-8 * torch.eye(len(self.slopes), device=mean.device).to(mean)
        )[0]
        location = (mean @ self.slopes.T)[..., None] + root @ self.normals.T
        return (torch.stack([location, torch.zeros_like(location)], 1) + self.levels).flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        return self.scores(*self.encode(x))

    def covariate_bound(self, x: Tensor, mean: Tensor, log_spread: Tensor) -> Tensor:
        """Each row's evidence lower bound for its known covariates, by one draw, and up to a constant."""
        z = mean + log_spread.exp() * torch.randn_like(mean)
        bound = self.columns.log_likelihood(x, z) + log_spread.sum(1)
        for level, down in enumerate(self.down, 1):
            mean, log_spread = self.up[level](z)
            above = mean + log_spread.exp() * torch.randn_like(mean)
            centre, log_prior = down(above)
            bound = bound + log_spread.sum(1) - (log_prior + ((z - centre) / log_prior.exp()).square() / 2).sum(1)
            z = above
        return bound - z.square().sum(1) / 2
