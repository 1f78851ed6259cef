"""The training of `survcnn`'s network on patches, and the fit that its weights make."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.optimize import minimize_scalar

from survstat.learners.heads import CoxHead, case_weights, outcomes_of
from survstat.nn.cnn.fit import ImageFit
from survstat.nn.cnn.network import Average, Fusion, ImageArchitecture, count_features, patch_risks
from survstat.nn.cnn.patches import PatchSampler, even_places, patch_shape, pool
from survstat.nn.cnn.patients import Patients
from survstat.nn.cnn.pixels import Pixels, limits_of
from survstat.nn.training.autograd import head_loss
from survstat.nn.training.callbacks import Epoch
from survstat.nn.training.inputs import InputScaling, shuffled_by_stratum
from survstat.nn.training.prescored import held_out_concordance
from survstat.nn.training.run import Run
from survstat.nn.training.runtime import as_input, seeded
from survstat.nn.training.trainer import Schedule, callbacks_of, train
from survstat.results.counts import Counts

_SLOPES = (0.2, 5.0)  # the limits of the calibrating factor, which few patients may leave with no optimum
_VALIDATION_SAMPLES = 3  # the most patches of a region that are scored after each epoch


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """`survcnn`'s options. `backbone` is a copy of the user's module, if they gave one."""

    sizes: ImageArchitecture
    backbone: torch.nn.Module | None
    head: CoxHead
    schedule: Schedule
    patch: int | tuple[int, int] | None
    augment: Collection[str]
    validation: float | None
    device: torch.device
    threads: int


class _RecentNetworks:
    """A callback that keeps copies of the network from the `count` epochs that end with the best."""

    def __init__(self, count: int) -> None:
        self.latest: deque[torch.nn.Module] = deque(maxlen=count)
        self.best: list[torch.nn.Module] = []

    def __call__(self, epoch: Epoch) -> None:
        self.latest.append(copy.deepcopy(epoch.network))
        if epoch.best:
            self.best = list(self.latest)


class ImageTrainer:
    """The patients, split and standardised, and the network that learns from them. `rows` are always patients."""

    def __init__(self, patients: Patients, options: ImageOptions, random: np.random.Generator, call: str) -> None:
        self.options = options
        self.random = random
        self.call = call
        self.frame = patients.frame
        self.outcomes = outcomes_of(self.frame)
        self.offset = np.zeros(len(self.frame)) if self.frame.offset is None else self.frame.offset

        regions = patients.regions
        shape = patch_shape(regions, options.patch)
        places = even_places(options.sizes.samples)
        pixels = [Pixels.of(list(regions.cut(k, places, shape))) for k in range(len(regions))]
        self.limits = limits_of(pixels, regions)
        brightness = np.array([region.mean for region in pixels])
        self.fitting, self.held_out = patients.split(brightness, options.validation, random)
        self.patients = patients.sorted_by(brightness)

        seen = self.patients.regions_of(self.fitting)
        self.sampler = PatchSampler.of(self.patients.regions.take(seen), shape)
        self.scaling = InputScaling.of(self.patients.x[seen])
        self.x = self.scaling(self.patients.x)
        with seeded(random, options.device):
            backbone = options.sizes.convolutions(shape[0]) if options.backbone is None else options.backbone
            self.features = count_features(backbone, self.sampler.shape)
            self.module = Fusion(backbone, options.sizes.dense(self.features + self.x.shape[1])).to(options.device)

    def fit(self) -> ImageFit:
        schedule = self.options.schedule
        recent = _RecentNetworks(self.options.sizes.average)
        strata = self.frame.strata
        run = train(
            self.module,
            self._batch_loss,
            self.fitting,
            self._validation_loss if len(self.held_out) else None,
            replace(schedule, callbacks=(recent, *callbacks_of(schedule.callbacks))),
            random=self.random,
            snapshot=lambda run: self._fit_of(run, list(recent.latest)),
            label="survcnn",
            threads=self.options.threads,
            shuffle=None if strata is None else partial(shuffled_by_stratum, self.fitting, strata.codes),
        )
        return self._fit_of(run, recent.best or [self.module])

    def _batch_loss(self, rows: np.ndarray) -> torch.Tensor | None:
        """Cox's, on one fresh patch of each patient."""
        if len(rows) < 2 or not self.frame.y.event[rows].any():
            return None
        module = self.module
        chosen = self.patients.draw(rows, self.random)
        patches = self.sampler.draw(self.patients.regions, chosen, self.options.augment, self.random)
        risks = module(as_input(patches, module), as_input(self.x[chosen], module))
        return head_loss(self.options.head, risks + as_input(self.offset[rows], module), self.outcomes.take(rows))

    def _pooled_risks(self, network: torch.nn.Module, rows: np.ndarray, samples: int) -> np.ndarray:
        chosen = self.patients.regions_of(rows)
        regions = self.patients.regions.take(chosen)
        risks = patch_risks(network, self.sampler, regions, self.x[chosen], even_places(samples), self.options.threads)
        owners = self.patients.owner[chosen]
        return pool(np.median(risks, axis=1), owners, len(self.frame), self.options.sizes.aggregate)[rows]

    def _validation_loss(self) -> float:
        rows = self.held_out
        outcomes = self.outcomes.take(rows)
        risks = self._pooled_risks(self.module, rows, min(self.options.sizes.samples, _VALIDATION_SAMPLES))
        return self.options.head.loss(outcomes)((risks + self.offset[rows])[None])[0] / case_weights(outcomes).sum()

    def _calibration_slope(self, risks: np.ndarray) -> float:
        """A factor for the patients' risks. The network hedges on one noisy patch, so pooled risks vary too little.

        All the patients overstate the factor if the network has overfitted, and those held out are few. So it moves
        from 1 only as far as both agree.
        """
        if not len(self.held_out):
            return 1.0

        def best(rows: np.ndarray) -> float:
            loss = self.options.head.loss(self.outcomes.take(rows))
            return minimize_scalar(lambda slope: loss((slope * risks + self.offset)[None, rows])[0], bounds=_SLOPES).x

        return float(np.median([1, best(self.held_out), best(np.arange(len(risks)))]))

    def _fit_of(self, run: Run, members: Sequence[torch.nn.Module]) -> ImageFit:
        frame = self.frame
        regions = self.patients.regions
        network = Average(members).eval()
        network.zero_grad()
        risks = self._pooled_risks(network, np.arange(len(frame)), self.options.sizes.samples)
        slope = self._calibration_slope(risks)
        risks = slope * risks + self.offset
        return ImageFit(
            call=self.call,
            counts=Counts.of(frame),
            converged=run.converged,
            design=frame.design,
            network=network,
            validation_concordance=held_out_concordance(self.outcomes, risks, self.held_out),
            n_regions=len(regions),
            slope=slope,
            _training=frame.detached().with_columns(scores=risks[:, None]),
            _run=run,
            _head=self.options.head.finish(risks[None], self.outcomes),
            _scaling=self.scaling,
            _column=regions.column,
            _sizes=replace(self.options.sizes, average=len(members)),
            _features=self.features,
            _sampler=replace(self.sampler, limits=self.limits),
            _needs_reader=regions.read is not None,
            _read=regions.read,
            _threads=self.options.threads,
        )
