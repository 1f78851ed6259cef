"""Opening a saved model of any kind."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

import survstat
from survstat._util.errors import ModelFileError
from survstat.formula import Design
from survstat.results import archive
from survstat.results.fit import Env, Fit
from survstat.results.header import read_header
from survstat.results.saving import Reader, UserModule, require

if TYPE_CHECKING:
    import torch

# The public class of each kind of file. Only the one that is needed is imported.
KINDS = {
    "aalen-johansen": "AalenJohansenFit",
    "aareg": "AalenFit",
    "aftrank": "AFTRankFit",
    "cch": "CaseCohortFit",
    "clogit": "ClogitFit",
    "conformal": "ConformalFit",
    "coxnet": "CoxnetFit",
    "coxph": "CoxFit",
    "coxph-causes": "CauseSpecificFit",
    "coxph-states": "MultiStateFit",
    "coxph-firth": "FirthFit",
    "coxph-tt": "TimeVaryingCoxFit",
    "coxph_interval": "IntervalCoxFit",
    "crr": "FineGrayFit",
    "deepgp": "nn.DeepGPFit",
    "deeplatent": "nn.DeepLatentFit",
    "mcf": "MeanCumulative",
    "mtlr": "MTLRFit",
    "propodds": "PropOddsFit",
    "recalibrated": "RecalibratedFit",
    "survboost": "BoostFit",
    "survcnn": "nn.ImageFit",
    "survfit": "SurvFit",
    "survforest": "ForestFit",
    "survnet": "nn.SurvnetFit",
    "survreg": "SurvregFit",
    "survrnn": "nn.ReturnFit",
    "survstack": "StackFit",
    "survsvm": "SVMFit",
    "survtree": "TreeFit",
}


def load(path: str | os.PathLike[str], env: Env = None, *, network: torch.nn.Module | None = None) -> Fit:
    """Read a model that `fit.save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path-like
        The file.
    env : mapping, optional
        The user's own functions that the formula calls, which a file cannot hold.
    network : torch.nn.Module, optional
        For a model that was fitted with the user's own module, one with the same layers. A copy of it is given the
        saved weights.

    Returns
    -------
    Fit
        Of the class that was saved. It has no training rows, so its predictions need `newdata`.

    Raises
    ------
    ModelFileError
        If the file is damaged, is no saved model, or comes from a newer release.

    See Also
    --------
    Fit.save : Write such a file.

    References
    ----------
    The manual's page "The saved format" specifies the file.

    Examples
    --------
    >>> import tempfile
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(time, status) ~ age", ss.datasets.load("lung"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/lung.survstat")
    ...     loaded = ss.load(f"{folder}/lung.survstat")
    >>> loaded.coef.equals(fit.coef)
    True
    """
    document, arrays = archive.read(path)
    module = UserModule(network)
    try:
        fit = read_fit(document, arrays, env, module)
    except UnknownKindError as error:
        raise ModelFileError(
            f"{os.fspath(path)} holds a {error.args[0]!r} model, which this release lacks: upgrade survstat"
        ) from None
    except ModelFileError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise archive.damaged(path, error) from error
    if network is not None and not module.taken:
        raise ModelFileError(f"a {fit.kind} model has no network, so load takes none")
    return fit


class UnknownKindError(Exception):
    """A file has a kind of fit that `KINDS` lacks. Its argument is that kind."""


def read_fit(document: Mapping[str, Any], arrays: Mapping[str, np.ndarray], env: Env, network: UserModule) -> Fit:
    """The fit in a file's document and arrays, or in those of a nested fit."""
    kind = document["model"]
    if isinstance(kind, str) and kind not in KINDS:
        raise UnknownKindError(kind)
    model = attrgetter(KINDS[kind])(survstat)
    design = Design.from_dict(document["design"], env)
    top = replace(Reader.of(document, arrays, design), network=network, env=env)
    common, concordance = read_header(top)
    require(isinstance(document["fit"], dict), "its fit is not a JSON object")
    fit = top.within(document["fit"]).read(model, **common)
    Fit.concordance.give(fit, concordance)
    return fit
