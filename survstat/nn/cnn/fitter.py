"""`survcnn`: from images and covariates to a proportional hazards model."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize_scalar

from survstat._util.arguments import choice, generator, whole
from survstat._util.errors import InputError
from survstat.data.table import Table, collected
from survstat.fitting.calls import describe_call
from survstat.fitting.checks import check_response
from survstat.formula import model_frame
from survstat.formula.terms import SPECIALS
from survstat.learners.heads import CoxHead, Targets
from survstat.losses.cox import TIES
from survstat.nn.cnn.fit import ImageFit
from survstat.nn.cnn.network import Architecture, Average, Fusion, count_features, patch_risks
from survstat.nn.cnn.patches import Sampler, patch_shape, pool, read_augment, spread_places
from survstat.nn.cnn.patients import Patients
from survstat.nn.cnn.pixels import Pixels, limits_of
from survstat.nn.cnn.regions import Reader, Regions, check_reader
from survstat.nn.training.autograd import head_loss
from survstat.nn.training.callbacks import Callback, Epoch
from survstat.nn.training.fit import own_module
from survstat.nn.training.inputs import Standardiser
from survstat.nn.training.prescored import held_out_concordance
from survstat.nn.training.runtime import as_input, device_of, seeded
from survstat.nn.training.trainer import Run, Schedule, train
from survstat.results.fit import Env
from survstat.results.rows import Counts, Training
from survstat.selection.refitter import without_idle

_SLOPES = (0.2, 5.0)
_VALIDATION_SAMPLES = 3  # the most patches of a region that are scored after each epoch


class _Recent:
    """A callback that keeps copies of the network from the `count` epochs that end with the best."""

    def __init__(self, count: int) -> None:
        self.latest: deque[torch.nn.Module] = deque(maxlen=count)
        self.best: list[torch.nn.Module] = []

    def __call__(self, epoch: Epoch) -> None:
        self.latest.append(copy.deepcopy(epoch.network))
        self.best = list(self.latest) if epoch.best else self.best


def _calibration(head: CoxHead, targets: Targets, risks: np.ndarray, offset: np.ndarray, held_out: np.ndarray) -> float:
    """A factor for the patients' risks. The network hedges on one noisy patch, so pooled risks are spread too little.

    All the patients overstate the factor if the network has overfitted, and those held out are few. So it moves from 1
    only as far as both agree.
    """

    def best(rows: np.ndarray) -> float:
        loss = head.loss(targets.take(rows))
        return minimize_scalar(lambda slope: loss((slope * risks + offset)[None, rows])[0], bounds=_SLOPES).x

    return float(np.median([1, best(held_out), best(np.arange(len(risks)))])) if len(held_out) else 1.0


def survcnn(
    formula: str,
    data: Any,
    *,
    images: str,
    read: Reader | None = None,
    backbone: torch.nn.Module | Sequence[Any] | str = (16, 32, 64),
    hidden: Sequence[int] | int = (32,),
    patch: int | tuple[int, int] | None = None,
    samples: int = 9,
    aggregate: str = "second",
    average: int = 5,
    augment: bool | Collection[str] = True,
    ties: str = "efron",
    dropout: float = 0.05,
    epochs: int = 100,
    batch_size: int = 32,
    learning_rate: float = 0.003,
    weight_decay: float = 0.01,
    validation: float | None = 0.2,
    patience: int | None = 15,
    callbacks: Sequence[Callback] | Callback | None = (),
    weights: Any = None,
    subset: Any = None,
    env: Env = None,
    device: Any = None,
    threads: int = 1,
    seed: int | None = 0,
    verbose: bool | None = False,
) -> ImageFit:
    """Fit a convolutional network to patches of images by Cox's partial likelihood, after Mobadersany et al. (2018).

    Args:
        formula: A right-censored `Surv` on the left, and the covariates that join the images' features, or 1. Rows of
            one `cluster()` are one patient; without it, each row is. It may have `strata()` and `offset()`.
        data: A frame, a dict of columns or a list of records.
        images: The column with each row's region, or list of regions. A region is a height x width (x channels) array,
            the path of an image or .npy file, or anything that `read` takes. Only patches are kept in memory.
        read: A function from an entry of that column to an array or a path.
        backbone: The channels of each block of convolutions, "vgg19", or a module from patches x channels x height x
            width to features or feature maps. It is copied.
        hidden: The units in each dense layer.
        patch: Its side in pixels, or its height and width. By default a quarter of the least side, kept from 32 to 256.
        samples: In predicting, a region's risk is the median of this many patches.
        aggregate: A patient's risk is the "second" highest of their regions', or the "max", "median" or "mean".
        average: Risks are averaged over the networks of this many epochs, ending with the best.
        augment: Whether training patches get a random "flip", "brightness" and "contrast", or a list of those.
        ties: As for `coxph`.
        dropout: In the dense layers.
        batch_size: The patients in a step, among whom the risk sets are formed.
        validation: The share of patients who are held out to decide when to stop.
        epochs, learning_rate, weight_decay, patience, callbacks, verbose: As in `Schedule`.
        weights, subset: Case weights, and the rows to use.
        env: Outside variables and functions that the formula names.
        device: Where PyTorch runs.
        threads: PyTorch's, on a CPU. Their number changes its rounding, and so the course of the training.
        seed: For the split, the starting weights, the batches and the patches.
    """
    data = collected(data)
    call = describe_call(survcnn, locals() | {"formula": str(formula)})
    own = own_module(backbone, "backbone").cpu().float() if isinstance(backbone, torch.nn.Module) else None
    sizes = Architecture(
        blocks=None if own is not None else () if backbone is None else backbone,
        hidden=hidden,
        dropout=dropout,
        samples=samples,
        aggregate=aggregate,
        average=average,
    )
    schedule = Schedule(
        epochs=epochs,
        batch_size=whole("batch_size", batch_size, least=3),
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        patience=patience,
        callbacks=callbacks,
        verbose=verbose,
    )
    head = CoxHead(ties=choice("ties", ties, TIES))
    changes = read_augment(augment)
    threads = whole("threads", threads, least=1)
    random = generator(seed)
    place = device_of(device)
    everything = Regions.of(Table(data), images, check_reader(read))
    table = without_idle(formula, data, images)
    frame = model_frame(formula, table, fitter="survcnn", specials=SPECIALS, weights=weights, subset=subset, env=env)
    check_response(frame.y, "survcnn", head.takes, frame.rows, cluster=frame.cluster)
    patients = Patients.of(frame, everything)
    frame = patients.frame
    targets = Targets.of(patients.frame)
    if len(frame.y) < 2 or not frame.y.event.any():
        raise InputError(f"survcnn needs two patients with {images}, and an event among them")

    shape = patch_shape(patients.regions, patch)
    places = spread_places(sizes.samples)
    pixels = [Pixels.of(list(patients.regions.cut(k, places, shape))) for k in range(len(patients.regions))]
    limits = limits_of(pixels, patients.regions)
    means = np.array([region.mean for region in pixels])
    fitting, held_out = patients.split(means, validation, random)
    patients = patients.sorted_by(means)
    regions = patients.regions
    seen = patients.regions_of(fitting)
    sampler = Sampler.of(regions.take(seen), shape)
    scaling = Standardiser.of(patients.x[seen])
    x = scaling(patients.x)
    offset = np.zeros(len(frame.y)) if frame.offset is None else frame.offset
    with seeded(random, place):
        stack = sizes.convolutions(sampler.shape[0]) if own is None else own
        features = count_features(stack, sampler.shape)
        module = Fusion(stack, sizes.dense(features + x.shape[1])).to(place)

    def loss(rows: np.ndarray) -> torch.Tensor | None:
        if len(rows) < 2 or not frame.y.event[rows].any():
            return None
        chosen = patients.draw(rows, random)
        risks = module(as_input(sampler.draw(regions, chosen, changes, random), module), as_input(x[chosen], module))
        return head_loss(head, risks + as_input(offset[rows], module), targets.take(rows))

    def risks_of(network: torch.nn.Module, rows: np.ndarray, count: int) -> np.ndarray:
        chosen = patients.regions_of(rows)
        risks = patch_risks(network, sampler, regions.take(chosen), x[chosen], spread_places(count), threads)
        return (pool(np.median(risks, axis=1), patients.owner[chosen], len(offset), sizes.aggregate))[rows]

    def validation_loss() -> float:
        some = targets.take(held_out)
        risks = risks_of(module, held_out, min(sizes.samples, _VALIDATION_SAMPLES))
        return head.loss(some)((risks + offset[held_out])[None])[0] / some.case_weights.sum()

    def fit_of(run: Run, members: Sequence[torch.nn.Module]) -> ImageFit:
        network = Average(members).eval()
        network.zero_grad()
        risks = risks_of(network, np.arange(len(offset)), sizes.samples)
        slope = _calibration(head, targets, risks, offset, held_out)
        risks = slope * risks + offset
        return ImageFit(
            call=call,
            counts=Counts.of(frame),
            converged=run.converged,
            design=frame.design,
            network=network,
            validation_concordance=held_out_concordance(targets, risks, held_out),
            n_regions=len(regions),
            slope=slope,
            _training=replace(Training.of(frame), extra={"scores": risks[:, None]}),
            _run=run,
            _head=head.finish(risks[None], targets),
            _scaling=scaling,
            _column=images,
            _sizes=replace(sizes, average=len(members)),
            _features=features,
            _sampler=replace(sampler, limits=limits),
            _needs_reader=read is not None,
            _read=read,
            _threads=threads,
        )

    recent = _Recent(sizes.average)
    run = train(
        module,
        loss,
        fitting,
        validation_loss if len(held_out) else None,
        replace(schedule, callbacks=(recent, *schedule.callbacks)),  # type: ignore[misc]
        random=random,
        snapshot=lambda run: fit_of(run, list(recent.latest)),
        label="survcnn",
        threads=threads,
    )
    return fit_of(run, recent.best or [module])
