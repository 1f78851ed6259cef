"""What the file of every model holds, beside the model's own fields."""

from __future__ import annotations

from dataclasses import astuple
from typing import TYPE_CHECKING, Any

from survstat.losses.concordance import Concordance, SampledConcordance
from survstat.results.codecs import CONCORDANCE, Flag, Nullable, Number, Part, Text, Whole
from survstat.results.counts import Counts
from survstat.results.saving import Reader, SavedField, Writer

if TYPE_CHECKING:
    from survstat.results.fit import Fit

_WHOLE_COUNTS = ("exact", "right", "left", "interval", "delayed", "missing", "zero_weight")
COUNTS = Part(Counts, {**dict.fromkeys(_WHOLE_COUNTS, Whole()), "total_weight": Nullable(Number())}, nested=True)
_FIELDS = {"call": SavedField(Text()), "counts": SavedField(COUNTS), "converged": SavedField(Flag())}


def write_header(fit: Fit) -> dict[str, Any]:
    """The top of the JSON document, without the key `fit`."""
    file = Writer({"model": fit.kind})
    file.write(fit, _FIELDS)
    CONCORDANCE.write(file, "concordance", fit.concordance)
    if isinstance(fit.concordance, SampledConcordance):
        file.values["sampled"] = True
    return file.values | {"design": fit.design.to_dict()}


def read_header(file: Reader) -> tuple[dict[str, Any], Concordance]:
    """The fields of the base class `Fit`, and the concordance."""
    concordance = CONCORDANCE.read(file, "concordance")
    if file.values.get("sampled") is True:
        concordance = SampledConcordance(*astuple(concordance))
    return file.fields(_FIELDS, {"design": file.design, "_training": None}), concordance
