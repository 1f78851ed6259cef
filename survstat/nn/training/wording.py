"""Wording that the networks' summaries and messages share."""


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """Such as "1 epoch" and "1,200 epochs"."""
    return f"1 {singular}" if count == 1 else f"{count:,} {plural or singular + 's'}"
