"""Recognising text that was meant as something else, so that an error can name the cause and the cure.

Nothing here converts: "1,234" and "01/02/2024" each have two readings, and only the user knows which is meant.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_NUMBER = r"[-+\u2212]?[0-9.,]*[0-9]\.?(?:[eE][-+]?[0-9]+)?"
_FORMS = {
    "whole": re.compile(r"[-+]?[0-9]+(?:\.0+)?"),
    "dates": re.compile(r"[0-9]{1,4}([-/.])(?:[0-9]{1,2}|[A-Za-z]{3})\1[0-9]{2,4}(?:[ T][0-9:.+Z-]+)?"),
    "numbers": re.compile(_NUMBER),
    "amounts": re.compile(rf"[$€£¥] ?{_NUMBER}|{_NUMBER}(?: ?[%$€£¥]|\s\w{{1,8}})"),
}
_NO_VALUE = re.compile(r"[-.?]*|n/?a|nan|null|#.*[!?a]", re.IGNORECASE)
_SAMPLE = 1000  # distinct values that are looked at, since each takes several regular expressions
_SLIPS = 0.1  # the share of them that may be mistyped
_SHOWN = 40  # characters of a value; no number or date is longer
_SHORT = 2  # characters, up to which a difference of case is taken to be meant


class TypeGuess(NamedTuple):
    """What some text looks like, and how to make it that."""

    kind: str  # "whole" numbers, other "numbers", "amounts" with a unit, or "dates"
    advice: str


def guess_type(levels: Sequence[str]) -> TypeGuess | None:
    """What most of these distinct values are, if they are not words."""
    typed = levels[:: len(levels) // _SAMPLE + 1]
    sample = [level.strip()[:_SHOWN] for level in typed]
    kinds = [next((kind for kind, form in _FORMS.items() if form.fullmatch(text)), None) for text in sample]
    odd = [text for text, kind in zip(sample, kinds, strict=True) if kind is None]
    if sum(not _NO_VALUE.fullmatch(text) for text in odd) > _SLIPS * len(sample) or len(odd) == len(sample):
        return None
    kind = next((k for k in ("dates", "amounts") if 2 * kinds.count(k) > len(kinds)), None)
    kind = kind or ("whole" if set(kinds) == {"whole"} else "numbers")
    example = sample[kinds.index(kind)] if kind in kinds else sample[0]
    comma = next((text for text in sample if "," in text), None)
    if kind == "dates":
        advice = f"dates, such as {example!r}: convert it with pd.to_datetime, giving the format"
    elif kind == "amounts":
        advice = f"numbers with a unit, such as {example!r}: strip the unit, then convert it with pd.to_numeric"
    elif comma:
        advice = f"numbers with commas, such as {comma!r}: read the file with decimal=',' or thousands=',', as is meant"
    else:
        advice = "numbers: convert it with pd.to_numeric"
    if odd:
        advice += f", after correcting {typed[kinds.index(None)][:_SHOWN]!r} or reading it as missing (na_values=)"
    return TypeGuess(kind, f"looks like {advice}")


def plain(text: str) -> str:
    """`text` without what a reader would not notice: case, spacing, a byte-order mark, how accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\ufeff", "").split()).casefold()


def respelling(levels: Iterable[str], of: Sequence[str] | None = None) -> tuple[str, str] | None:
    """Two values that look like one, typed in two ways; with `of`, the first is among those.

    Short values that differ in case, such as the genotypes AA and Aa, are taken to be meant.
    """
    seen: dict[str, str] = {}
    for level in (*(of or ()), *levels):
        key = plain(level)
        first = seen.setdefault(key if len(key) > _SHORT else level.strip(), level)
        if first != level and (of is None or (first in of and level not in of)):
            return first, level
    return None
