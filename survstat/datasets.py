"""Example data sets. datasets/README.md describes their columns and gives their credit and licence."""

from importlib import resources

import pandas as pd

from survstat._util.errors import InputError

_FOLDER = "survstat._datasets"


def names() -> list[str]:
    """The data sets that `load` knows.

    Returns
    -------
    list of str

    See Also
    --------
    load, describe

    Examples
    --------
    >>> import survstat as ss
    >>> "lung" in ss.datasets.names()
    True
    """
    return sorted(f.name.removesuffix(".csv") for f in resources.files(_FOLDER).iterdir() if f.name.endswith(".csv"))


def _check(name: str) -> None:
    if not isinstance(name, str) or name not in names():
        raise InputError(f"there is no data set {name!r}; there are {', '.join(names())}")


def load(name: str) -> pd.DataFrame:
    """A fresh copy of a data set.

    Parameters
    ----------
    name : str
        One of `names()`.

    Returns
    -------
    pandas.DataFrame

    See Also
    --------
    describe : Its columns and its source.

    Examples
    --------
    >>> import survstat as ss
    >>> len(ss.datasets.load("lung"))
    228
    """
    _check(name)
    with (resources.files(_FOLDER) / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)


def describe(name: str) -> str:
    """What a data set and its columns are, and where it comes from.

    Parameters
    ----------
    name : str
        One of `names()`.

    Returns
    -------
    str
        Markdown.

    See Also
    --------
    load : The data set itself.

    Examples
    --------
    >>> import survstat as ss
    >>> ss.datasets.describe("lung").splitlines()[0]
    'lung'
    """
    _check(name)
    text = (resources.files(_FOLDER) / "README.md").read_text(encoding="utf-8")
    return next(part for part in text.split("\n## ") if part.startswith(f"{name}\n")).strip()
