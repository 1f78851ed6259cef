"""Numbers and tables as a journal prints them."""

import math

_LEAST_P = 0.001
_ROUGH_P = 0.1  # from here up, a third decimal says nothing
_MOST_DECIMALS = 6
_LARGEST_PLAIN = 1e6


def format_p_value(p: float) -> str:
    """As in "0.42", "0.031" and "<0.001". One that is missing is blank."""
    if math.isnan(p):
        return ""
    if p < _LEAST_P:
        return f"<{_LEAST_P}"
    return f"{p:.3f}" if p < _ROUGH_P else f"{p:.2f}" if p <= 0.99 else ">0.99"


def format_interval(estimate: float, lower: float, upper: float, digits: int = 2) -> str:
    """As in "0.59 (0.42, 0.82)". It has more than `digits` decimals if fewer would hide its width."""
    if math.isnan(estimate):
        return ""
    values = (estimate, lower, upper)
    gap = (upper - lower) / 2
    if gap > 0 and math.isfinite(gap):
        digits = max(digits, min(math.ceil(-math.log10(gap)), _MOST_DECIMALS))
    return "{} ({}, {})".format(*(_format_figure(value, digits) for value in values))


def _format_figure(value: float, decimals: int) -> str:
    """Nothing but 0 is rounded to 0, and no decimals follow three whole digits."""
    size = abs(value)
    if not math.isfinite(value):
        return "NA" if math.isnan(value) else f"{value}".replace("i", "I")
    if size >= _LARGEST_PLAIN or 0 < size < 10.0**-decimals / 2:
        return f"{value:.1g}"
    return f"{value:.{0 if size >= 100 else decimals}f}"
