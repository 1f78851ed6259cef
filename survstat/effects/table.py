"""The table of a paper's regressions."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util import publication
from survstat._util.arguments import as_list, flag, some_times, whole
from survstat._util.errors import InputError
from survstat._util.publication import PaperTable
from survstat._util.report import listing
from survstat.curves.bands import normal_quantile
from survstat.data.types import Data
from survstat.effects.columns import Column, Labels, columns_of
from survstat.effects.layout import lay_out, notes_on
from survstat.effects.lines import TIME, Model
from survstat.effects.pooling import PooledFit
from survstat.effects.univariable import univariable_fits
from survstat.effects.variables import Points, variables_of
from survstat.results.regression import RegressionFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

Tabulated = RegressionFit | PooledFit

_TIDY = ["model", "variable", "given", "level", "n", "events", "estimate", "se", "ratio", "lower", "upper", "p", "note"]


def regression_table(
    *fits: Tabulated | Sequence[Tabulated],
    labels: Mapping[Any, str] | None = None,
    names: Sequence[str] | None = None,
    univariable: bool = False,
    data: Data | None = None,
    values: Mapping[str, ArrayLike] | None = None,
    level: float = 0.95,
    digits: int = 2,
) -> RegressionTable:
    """The ratios of one or more regressions, side by side, as a paper prints them.

    A factor has a row for each level, its reference included, whatever its contrasts. A spline or a polynomial has
    rows at five quantiles, against the median. A variable in an interaction has its rows at each value of the other,
    and one in `tt()` at three times. A multi-state fit has a column for each transition, and one with a
    cured fraction has a second for the odds of cure.

    Parameters
    ----------
    *fits : fits, results of `pool`, or lists of them
        Each makes a column. The fits in a list share one, and must have different variables.
    labels : mapping, optional
        Words for variables and levels, such as ``{"sex": "Sex", ("sex", 1): "Male"}``. A key is the name that the
        table would print, such as "log(bili)". Keys that the fits do not have are passed over.
    names : list of str, optional
        A heading for each of `fits`.
    univariable : bool
        Whether to begin with a column in which each variable is fitted alone, to all the rows of `data` that have it.
        Those fits keep the options, strata, clusters and offsets of the last of `fits` that has the variable.
    data : DataFrame, optional
        The data, which only `univariable` needs.
    values : mapping, optional
        The values at which to show a number, of which the first is the reference: ``{"age": [60, 50, 70]}``. The key
        "time" sets the times for `tt()`.
    level : float
        The coverage of the intervals.
    digits : int
        The decimals of the ratios. A narrow interval gets more.

    Returns
    -------
    RegressionTable
        It prints, shows in a notebook, plots, and is written as HTML, LaTeX, Markdown or Word.

    See Also
    --------
    Fit.contrast : The ratio between any two rows, for any fit.
    pool : Pool the fits to imputed data.

    References
    ----------
    von Elm, E. and others (2007). The Strengthening the Reporting of Observational Studies in Epidemiology (STROBE)
    statement, item 16. Lancet, 370, 1453-1457.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(time, status) ~ age + factor(sex)", ss.datasets.load("lung"))
    >>> ss.regression_table(fit, labels={"sex": "Sex", ("sex", 1): "Male", ("sex", 2): "Female"})
                N  Events        HR (95% CI)      p
    -----------------------------------------------
    age       228     165  1.02 (1.00, 1.04)  0.065
    Sex
      Male    138     112          Reference
      Female   90      53  0.60 (0.43, 0.83)  0.002
    -----------------------------------------------
    HR, hazard ratio; CI, confidence interval. Intervals and p-values are Wald's.
    """
    normal_quantile("level", level)
    groups = [[_model(fit) for fit in (given if isinstance(given, list | tuple) else [given])] for given in fits]
    if not groups or not all(groups):
        raise InputError("regression_table needs a fit, and at least one in each list")
    headings = _headings(names, len(groups), flag("univariable", univariable))
    if univariable:
        groups.insert(0, [Model.of(fit) for fit in univariable_fits([m for group in groups for m in group], data)])
    elif data is not None:
        raise InputError("data is used only with univariable=True")
    models = [model for group in groups for model in group]
    named = dict(zip(headings, groups, strict=True))
    columns = columns_of(named, level, _read_points(values, models))
    if not any(column.lines for column in columns):
        raise InputError("the model has no coefficients to tabulate")
    return RegressionTable(columns, Labels(labels), level, whole("digits", digits, least=0, most=10), notes_on(named))


def _model(fit: object) -> Model:
    if isinstance(fit, PooledFit):
        return fit._model
    if not isinstance(fit, RegressionFit):
        raise InputError(
            "regression_table takes regressions, which have coefficients and their covariance, "
            f"not {type(fit).__name__}. Any fit's contrast() gives its ratios"
        )
    return Model.of(fit)


def _headings(names: Sequence[str] | None, count: int, univariable: bool) -> list[str]:
    first = ["Univariable"] if univariable else []
    if names is None:
        alone = "Multivariable" if univariable else ""
        return first + ([alone] if count == 1 else [f"Model {k + 1}" for k in range(count)])
    headings = first + [str(name) for name in as_list(names)]
    if len(set(headings)) != len(headings) or len(headings) != len(first) + count:
        raise InputError(f"names must have a different heading for each of the {count} fits or lists of fits")
    return headings


def _read_points(values: Mapping[str, ArrayLike] | None, models: Sequence[Model]) -> dict[str, Points]:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise InputError('values must be a dict from variables to their values, such as {"age": [60, 50, 70]}')
    variables = [variable for model in models for variable in variables_of(model.fits[0].design)]
    known = list(dict.fromkeys(each.name for each in variables if not each.coding))
    known += [TIME] if any(each.varies_with_time for each in variables) else []
    chosen = {}
    for name, given in values.items():
        if name not in known:
            raise InputError(f"values names {name!r}, but the numbers in the table are {listing(known, 12) or 'none'}")
        shown = some_times(f"values[{name!r}]", given)
        distinct = np.unique(shown)
        chosen[name] = Points.of_numbers(distinct, int(distinct.searchsorted(shown[0])))
    return chosen


@dataclass(frozen=True, eq=False, repr=False)
class RegressionTable:
    """What `regression_table` returns. In every format, labels and levels stay plain text.

    See Also
    --------
    regression_table : Makes one.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(time, status) ~ celltype", ss.datasets.load("veteran"))
    >>> ss.regression_table(fit).table[["level", "n", "ratio"]].dropna().round(2)
           level     n  ratio
    1      adeno  27.0   1.00
    2      large  27.0   0.40
    3  smallcell  48.0   0.86
    4   squamous  35.0   0.32
    """

    _columns: list[Column]
    _labels: Labels
    _level: float
    _digits: int
    _notes: list[str]

    @property
    def table(self) -> pd.DataFrame:
        """The numbers, with a row for each `model`, `variable`, `given` value of others, and `level`.

        Its other columns are `n`, `events`, those of `Fit.contrast`, and a `note`.
        """
        plain = Labels()
        records = []
        for column in self._columns:
            for line in column.lines.values():
                if line.given and line.level is None and math.isnan(line.estimate) and not line.note:
                    continue  # a heading, which has no numbers
                ratio, lower, upper = line.shown(column.ratio_name)
                names = (column.name, ":".join(line.variables), plain.given(line.given), line.level)
                numbers = (line.estimate, line.se, ratio if column.ratio_name else np.nan, lower, upper, line.p)
                records.append((*names, line.n, line.events, *numbers, line.note))
        return pd.DataFrame(records, columns=_TIDY)

    def as_text(self) -> str:
        """The table as it prints.

        Returns
        -------
        str

        Examples
        --------
        >>> import survstat as ss
        >>> table = ss.regression_table(ss.coxph("Surv(time, status) ~ sex", ss.datasets.load("lung")))
        >>> "0.59 (0.42, 0.82)" in table.as_text()
        True
        """
        return publication.as_text(self._paper())

    def as_html(self) -> str:
        """The table as a notebook shows it, with its styles in place, so that it can be pasted anywhere.

        Returns
        -------
        str
            A `table` element.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ I(age < 60)", ss.datasets.load("lung"))
        >>> "age &lt; 60" in ss.regression_table(fit).as_html()
        True
        """
        return publication.as_html(self._paper())

    def as_latex(self) -> str:
        """The table for a LaTeX document.

        Returns
        -------
        str
            A `tabular` environment and its notes, which need the booktabs package.

        Examples
        --------
        >>> import survstat as ss
        >>> table = ss.regression_table(ss.coxph("Surv(time, status) ~ sex", ss.datasets.load("lung")))
        >>> "toprule" in table.as_latex()
        True
        """
        return publication.as_latex(self._paper())

    def as_markdown(self) -> str:
        """The table for GitHub, Quarto or pandoc.

        Returns
        -------
        str
            A pipe table and its notes.

        Examples
        --------
        >>> import survstat as ss
        >>> table = ss.regression_table(ss.coxph("Surv(time, status) ~ sex", ss.datasets.load("lung")))
        >>> table.as_markdown().splitlines()[2]
        '| sex | 228 | 165 | 0.59 (0.42, 0.82) | 0.001 |'
        """
        return publication.as_markdown(self._paper())

    def to_docx(self, path: str | os.PathLike[str]) -> None:
        """Write the table as a Word document. It needs python-docx, which is the extra `docx`.

        Parameters
        ----------
        path : str or path-like
            The file.

        Returns
        -------
        None

        Examples
        --------
        >>> import tempfile
        >>> import survstat as ss
        >>> table = ss.regression_table(ss.coxph("Surv(time, status) ~ sex", ss.datasets.load("lung")))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     table.to_docx(f"{folder}/table.docx")
        """
        publication.write_docx(self._paper(), path)

    def plot(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """Draw the same rows as a forest plot.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        model : str, optional
            The heading of the one column to draw. By default they are drawn one below another.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ karno + celltype", ss.datasets.load("veteran"))
        >>> ss.regression_table(fit, labels={"karno": "Karnofsky score"}).plot().get_yticklabels()[0].get_text()
        'Karnofsky score'
        """
        from survstat.plots.regression import Forest

        columns = [column for column in self._columns if model in (None, column.name)]
        if not columns or len({column.ratio_name for column in columns if not column.is_further}) > 1:
            known = listing([repr(column.name) for column in self._columns], 12)
            raise InputError(f"an axis has one kind of ratio, so model must be one of {known}")
        return Forest.of(columns, self._labels, self._level, self._digits).draw(ax)

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _paper(self) -> PaperTable:
        return lay_out(self._columns, self._labels, self._level, self._digits, self._notes)
