"""What a fitter asks of a formula and a table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from survstat.data.row_arguments import RowArgument

KeepMissing = Literal["none", "seen", "any", "each"]
RightSide = Literal["columns", "strata", "groups"]


@dataclass(frozen=True, kw_only=True)
class FrameOptions:
    """How to read the rows of a fit.

    Attributes
    ----------
    fitter : str
        Its name, for messages.
    specials : collection of str
        Those of "strata", "cluster" and "offset" that it can honour.
    weights, subset : str or array_like, optional
        A column's name, or an array.
    columns : mapping of str to RowArgument
        Its other arguments that have a value for each row. They become `Rows.columns`.
    env : mapping, optional
        Outside variables and functions.
    left_side : bool
        Whether the formula has a response. If not, `y` is None.
    right_side : {"columns", "strata", "groups"}
        With "strata", all the variables are crossed to make the strata. With "groups", those outside `strata()` are
        crossed to make the named column "groups". Either way the matrix has no columns.
    cluster_by : str, optional
        A column that makes the clusters, as if it were in `cluster()`.
    extra : mapping of str to str
        Further, one-sided formulas by name, whose missing values drop rows too.
    optional_intercept : bool
        Whether the model has an intercept that `- 1` removes.
    penalties : bool
        Whether the fitter applies `Design.penalty`. If not, a term that carries a penalty is refused.
    codes : bool
        Whether a factor that is in no interaction makes one column, of its levels' positions.
    keep_missing : {"none", "seen", "any", "each"}
        Unless "none", rows that lack some covariates are kept, with NaN for those. New data may then lack "any" of
        them, or those that were "seen" to be missing at the fit. A row that lacks them all is dropped, except by
        "each", which is otherwise as "seen". It also keeps the rows that lack a `strata()`, in strata of their own.
    linear : collection of str
        Terms whose variables `codes` and `keep_missing` leave alone.
    merge_ties : bool
        Whether times that are equal but for rounding are made equal. A fitter that finds ties as it sorts, or to
        which they are nothing, saves a sort by turning it off.
    most_columns : int, optional
        The fitter's limit, which is checked before the columns are made.
    """

    fitter: str
    specials: Collection[str] = ()
    weights: Any = None
    subset: Any = None
    columns: Mapping[str, RowArgument] = field(default_factory=dict)
    env: Mapping[str, Any] | None = None
    left_side: bool = True
    right_side: RightSide = "columns"
    cluster_by: str | None = None
    extra: Mapping[str, str] = field(default_factory=dict)
    optional_intercept: bool = False
    penalties: bool = False
    codes: bool = False
    keep_missing: KeepMissing = "none"
    linear: Collection[str] = ()
    merge_ties: bool = True
    most_columns: int | None = None

    @property
    def reserved(self) -> list[str]:
        """The columns that arguments name, and that `.` therefore leaves out."""
        values = [self.weights, self.subset, self.cluster_by]
        values += [argument.value for argument in self.columns.values() if not argument.in_dot]
        return [value for value in values if isinstance(value, str)]
