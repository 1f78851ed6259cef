"""A backbone's features of a patch, joined with covariates at the dense layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from survstat._util.arguments import choice, whole
from survstat._util.errors import InputError
from survstat.nn.cnn.patches import AGGREGATES, MAX_SAMPLES, PatchSampler
from survstat.nn.cnn.regions import Regions
from survstat.nn.training.arguments import dropout_rate, layer_sizes, set_checked
from survstat.nn.training.layers import mlp
from survstat.nn.training.runtime import as_array, as_input, torch_threads

VGG19 = ((64,) * 2, (128,) * 2, (256,) * 4, (512,) * 4, (512,) * 4)
_MOST_BLOCKS = 12
_MOST_AVERAGED = 50
Blocks = tuple[tuple[int, ...], ...]


def read_blocks(backbone: Any) -> Blocks:
    """The channels of each convolution, by block."""
    if isinstance(backbone, str) and backbone == "vgg19":
        return VGG19
    if isinstance(backbone, list | tuple) and 0 < len(backbone) <= _MOST_BLOCKS:
        blocks = tuple(layer_sizes(block, "backbone") for block in backbone)
        if all(blocks):
            return blocks
    raise InputError(f"backbone must be a torch.nn.Module, 'vgg19', or the channels of 1 to {_MOST_BLOCKS} blocks")


@dataclass(frozen=True, kw_only=True)
class ImageArchitecture:
    """`survcnn`'s arguments of these names, with `blocks` None for a user's backbone. Making one checks them."""

    blocks: Any
    hidden: Any
    dropout: float
    samples: int
    aggregate: str
    average: int

    def __post_init__(self) -> None:
        set_checked(
            self,
            blocks=None if self.blocks is None else read_blocks(self.blocks),
            hidden=layer_sizes(self.hidden),
            dropout=dropout_rate(self.dropout),
            samples=whole("samples", self.samples, least=1, most=MAX_SAMPLES),
            aggregate=choice("aggregate", self.aggregate, AGGREGATES),
            average=whole("average", self.average, least=1, most=_MOST_AVERAGED),
        )

    def convolutions(self, channels: int) -> torch.nn.Sequential:
        """Blocks of 3 x 3 convolutions, as in VGG with batch normalisation. Each block halves the patch."""
        layers: list[torch.nn.Module] = []
        for block in self.blocks:
            for width in block:
                convolution = torch.nn.Conv2d(channels, width, 3, padding=1, bias=False)
                layers = [*layers, convolution, torch.nn.BatchNorm2d(width), torch.nn.ReLU()]
                channels = width
            layers.append(torch.nn.MaxPool2d(2, ceil_mode=True))
        return torch.nn.Sequential(*layers)

    def dense(self, inputs: int) -> torch.nn.Sequential:
        return mlp(inputs, self.hidden, 1, dropout=self.dropout, start=np.zeros(1))


def _features(backbone: torch.nn.Module, patches: torch.Tensor) -> torch.Tensor:
    maps = backbone(patches)
    return maps.reshape(len(maps), -1) if maps.ndim < 3 else maps.flatten(2).mean(dim=2)


def count_features(backbone: torch.nn.Module, shape: tuple[int, int, int]) -> int:
    """How many features a backbone on the CPU makes of a patch."""
    try:
        with torch.no_grad():
            features = _features(backbone.eval(), torch.zeros(2, *shape))
    except (RuntimeError, AttributeError, ValueError) as error:
        raise InputError(f"backbone must map patches x {' x '.join(map(str, shape))} to a tensor: {error}") from error
    if len(features) != 2:
        raise InputError("backbone must give a row of features for each patch")
    return features.shape[1]


class Fusion(torch.nn.Module):
    """From patches and their rows' covariates to log hazard ratios. A backbone's feature maps are averaged."""

    def __init__(self, backbone: torch.nn.Module, dense: torch.nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.dense = dense

    def forward(self, patches: torch.Tensor, covariates: torch.Tensor) -> torch.Tensor:
        return self.dense(torch.cat([_features(self.backbone, patches), covariates], dim=1))[:, 0]


class Average(torch.nn.Module):
    """The mean risk of a network as it stood after several epochs."""

    def __init__(self, members: Sequence[torch.nn.Module]) -> None:
        super().__init__()
        self.members = torch.nn.ModuleList(members)

    def forward(self, patches: torch.Tensor, covariates: torch.Tensor) -> torch.Tensor:
        return torch.stack([member(patches, covariates) for member in self.members]).mean(dim=0)


def patch_risks(
    module: torch.nn.Module, sampler: PatchSampler, regions: Regions, x: np.ndarray, places: np.ndarray, threads: int
) -> np.ndarray:
    """Regions x places, from a module in evaluation mode. `x` has each region's standardised covariates."""
    with torch_threads(threads), torch.no_grad():
        risks = [
            as_array(module(as_input(patches, module), as_input(x[owners], module)))
            for owners, patches in sampler.batches(regions, places)
        ]
    return np.concatenate([np.zeros(0), *risks]).reshape(len(regions), len(places))
