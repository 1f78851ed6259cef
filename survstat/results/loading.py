"""Opening a saved model of any kind."""

import os
from dataclasses import astuple, fields
from operator import attrgetter
from typing import Any

import survstat
from survstat._util.arguments import flag
from survstat._util.errors import ModelFileError
from survstat.formula import Design
from survstat.losses.concordance import SampledConcordance
from survstat.results import archive
from survstat.results.codecs import CONCORDANCE
from survstat.results.fit import Env, Fit
from survstat.results.rows import Counts
from survstat.results.saving import Reader, require

# The public class of each kind of file. Only the one that is needed is imported.
KINDS = {
    "aalen-johansen": "AalenJohansenFit",
    "aftrank": "AFTRankFit",
    "coxnet": "CoxnetFit",
    "coxph": "CoxFit",
    "coxph-causes": "CauseSpecificFit",
    "coxph_interval": "IntervalCoxFit",
    "crr": "FineGrayFit",
    "deepgp": "nn.DeepGPFit",
    "deeplatent": "nn.DeepLatentFit",
    "mtlr": "MTLRFit",
    "propodds": "PropOddsFit",
    "survboost": "BoostFit",
    "survcnn": "nn.ImageFit",
    "survfit": "SurvFit",
    "survforest": "ForestFit",
    "survnet": "nn.SurvnetFit",
    "survreg": "SurvregFit",
    "survrnn": "nn.ReturnFit",
    "survsvm": "SVMFit",
    "survtree": "TreeFit",
}


def load(path: str | os.PathLike[str], env: Env = None, *, network: Any = None) -> Fit:
    """Read a model that `fit.save` wrote. Nothing in the file is run as code.

    Args:
        path: The file.
        env: The user's own functions that the formula calls, which a file cannot hold.
        network: For a model that was fitted with the user's own PyTorch module, one with the same layers. A copy of it
            is given the saved weights.
    """
    document, arrays = archive.read(path)
    kind = document.get("model")
    if isinstance(kind, str) and kind not in KINDS:
        raise ModelFileError(f"{os.fspath(path)} holds a {kind!r} model, which this release lacks: upgrade survstat")
    try:
        model = attrgetter(KINDS[document["model"]])(survstat)
        design = Design.from_dict(document["design"], env)
        counts = document["counts"]
        total = None if counts["total_weight"] is None else float(counts["total_weight"])
        top = Reader.of(document, arrays, design, network)
        concordance = CONCORDANCE.read(top, "concordance")
        if document.get("sampled") is True:
            concordance = SampledConcordance(*astuple(concordance))
        if model._restore_with.__func__ is not Fit._restore_with.__func__:  # type: ignore[attr-defined]
            top.network.take()
        require(isinstance(document["fit"], dict), "its fit is not a JSON object")
        fit = top.within(document["fit"]).read(
            model,
            call=str(document["call"]),
            counts=Counts(**{f.name: int(counts[f.name]) for f in fields(Counts)[:-1]}, total_weight=total),
            converged=flag("converged", document["converged"]),
            design=design,
            _training=None,
            **model._restore_with(document["fit"], arrays, design, network),
        )
        Fit.concordance.give(fit, concordance)
    except ModelFileError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise archive.damaged(path, error) from error
    if network is not None and not top.network.taken:
        raise ModelFileError(f"a {kind} model has no network, so load takes none")
    return fit
