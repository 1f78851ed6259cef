"""What `tt()` and Firth's penalty cannot be combined with."""

from survstat._util.errors import InputError
from survstat.fitting.frames import Frames
from survstat.formula.functions.time_transform import time_transforms


def check_variants(frames: Frames, tt: object, firth: bool, ties: str, ridge: float) -> bool:
    """Refuse what those two do not support. Returns whether the formula has `tt()`."""
    design = frames.design
    varying = bool(time_transforms(design.expanded))
    if tt is not None and not varying:
        raise InputError("tt= needs a term such as tt(age) in the formula")
    if varying or firth:
        causes = design.status_coding.levels[1:]
        unsupported = {
            "a Dask DataFrame": not frames.parts.in_memory,
            "left- or interval-censored rows": frames.counts.left or frames.counts.interval,
            "competing risks or states: fit one cause at a time, as in Surv(time, status == 'death')": causes,
            "random effects": design.random_terms,
            "ridge=": ridge,
            "firth=True": varying and firth,
            "ties='exact'": varying and ties == "exact",
        }
        for what, found in unsupported.items():
            if found:
                raise InputError(f"{'tt()' if varying else 'firth=True'} cannot be used with {what}")
    return varying
