"""`survcnn`: from images and covariates to a proportional hazards model."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import torch

from survstat._util.arguments import choice, generator, whole
from survstat._util.errors import InputError
from survstat.data.row_arguments import RowArgument
from survstat.data.table import Table
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call, Declaration
from survstat.formula.terms import SPECIALS
from survstat.learners.heads import CoxHead
from survstat.losses.cox import TIES
from survstat.nn.cnn.fit import ImageFit
from survstat.nn.cnn.network import ImageArchitecture
from survstat.nn.cnn.patches import read_augment
from survstat.nn.cnn.patients import Patients
from survstat.nn.cnn.regions import ImageReader, Regions, check_reader
from survstat.nn.cnn.training import ImageOptions, ImageTrainer
from survstat.nn.training.callbacks import Callback
from survstat.nn.training.runtime import device_of
from survstat.nn.training.trainer import Schedule
from survstat.nn.training.weights import own_module
from survstat.results.fit import Env

_SMALLEST_BATCH = 3  # so that, when the batches are evened out, each still has two patients to compare


@Declaration(specials=SPECIALS, columns={"images": RowArgument("unread")}, responses=CoxHead.takes)
def survcnn(
    call: Call,
    formula: str,
    data: Data,
    *,
    images: str,
    read: ImageReader | None = None,
    backbone: torch.nn.Module | Sequence[int | Sequence[int]] | str = (16, 32, 64),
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
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    device: torch.device | str | None = None,
    threads: int = 1,
    seed: int | None = 0,
    verbose: bool | None = False,
) -> ImageFit:
    """Fit a convolutional network to patches of images by Cox's partial likelihood.

    Parameters
    ----------
    formula : str
        A right-censored `Surv` on the left, and the covariates that join the images' features, or 1. Rows of one
        `cluster()` are one patient; without it, each row is. It may have `strata()` and `offset()`.
    data : DataFrame
        A frame, a dict of columns or a list of records.
    images : str
        The column with each row's region, or list of regions. A region is a height x width (x channels) array, the
        path of an image or .npy file, or anything that `read` takes. Only patches are kept in memory.
    read : callable, optional
        From an entry of that column to an array or a path.
    backbone : sequence, "vgg19" or torch.nn.Module
        The channels of each block of 3 x 3 convolutions, each of which halves the patch. Or a module from patches x
        channels x height x width to features or feature maps, which is copied.
    hidden : int or sequence of int
        The units in each dense layer.
    patch : int or (int, int), optional
        Its side in pixels, or its height and width. By default it is a quarter of the regions' least side, kept from
        32 to 256. To use whole images, give their size.
    samples : int
        In predicting, a region's risk is the median of this many patches, always at the same places.
    aggregate : {"second", "max", "median", "mean"}
        How a patient's risk follows from their regions'. "second" is the second highest.
    average : int
        Risks are averaged over the networks of this many epochs, ending with the best.
    augment : bool or collection of str
        Whether training patches get a random "flip", "brightness" and "contrast", or a list of those. Leave out any
        that would hide the signal.
    ties : {"efron", "breslow", "exact"}
        As for `coxph`.
    dropout : float
        The share of the dense layers' units that each training step leaves out.
    epochs : int
        The most times that every patient is used.
    batch_size : int
        The patients in a step, among whom the risk sets are formed.
    learning_rate, weight_decay : float
        AdamW's step size, and its decay of the weight matrices.
    validation : float or None
        The share of patients who are held out to decide when to stop.
    patience : int or None
        Stop after this many epochs with no better validation loss. None runs them all.
    callbacks : callable or sequence of callables, optional
        Functions that are given each `Epoch`, such as `Log()` and `Checkpoint(path)`.
    weights : str or array-like, optional
        Case weights, as a column name or an array.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    device : str or torch.device, optional
        Where PyTorch runs.
    threads : int
        PyTorch's, on a CPU. Their number changes its rounding, and so the course of the training.
    seed : int or None
        For the split, the starting weights, the batches and the patches.
    verbose : bool or None
        True shows a progress bar at once, False once training has proved long, and None never.

    Returns
    -------
    ImageFit
        It has `summary`, `predict`, `curves`, `region_risks`, `plot_risk_map` and `save`.

    See Also
    --------
    simulate_slides : Images with a known signal.

    Notes
    -----
    An array is read by slicing, so a memory map stays on disk, as does a .npy file. Pillow reads any other picture for
    each use, without its alpha channel, and `read` too is called for each use. A TIFF with several pages of one size is
    refused: choose its page with `read`. A row with no image counts as missing. For a stack of patients x height x
    width, use `data.assign(image=list(stack))`, or a polars `Array` column.

    Pixels are standardised by channel, so any range will do if all images share it. An image whose range is over ten
    times off, as among 8-bit, 16-bit and 0-to-1 images, is refused in fitting and in prediction.

    References
    ----------
    Mobadersany, P., Yousefi, S., Amgad, M., et al. (2018). Predicting cancer outcomes from histology and genomics using
    convolutional networks. Proceedings of the National Academy of Sciences 115, E2970-E2979.

    Examples
    --------
    >>> import survstat as ss
    >>> slides = ss.nn.simulate_slides(20, side=8)
    >>> fit = ss.nn.survcnn("Surv(time, status) ~ marker", slides, images="regions", backbone=[4], epochs=2)
    >>> fit.curves(slides[:3]).survival([100, 500]).shape
    (3, 2)
    """
    own = None
    blocks: object = () if backbone is None else backbone  # to the architecture, None would mean a user's module
    if isinstance(backbone, torch.nn.Module):
        own = own_module(backbone, "backbone").cpu().float()
        blocks = None
    options = ImageOptions(
        sizes=call.fill(ImageArchitecture, blocks=blocks),
        backbone=own,
        head=CoxHead(ties=choice("ties", ties, TIES)),
        schedule=call.fill(Schedule, batch_size=whole("batch_size", batch_size, least=_SMALLEST_BATCH)),
        patch=patch,
        augment=read_augment(augment),
        validation=validation,
        device=device_of(device),
        threads=whole("threads", threads, least=1),
    )
    random = generator(seed)
    regions = Regions.of(Table(data), images, check_reader(read))
    patients = Patients.of(call.read(), regions)
    if len(patients.frame) < 2 or not patients.frame.y.event.any():
        raise InputError(f"survcnn needs two patients with {images}, and an event among them")
    return ImageTrainer(patients, options, random, call.text).fit()
