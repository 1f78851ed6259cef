"""The types of the arguments that every fitter has."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import pandas as pd
from narwhals.stable.v2.typing import IntoFrame
from numpy.typing import ArrayLike

# A frame of pandas, polars, pyarrow, DuckDB or Dask; a dict of columns; or a list of records.
Data: TypeAlias = pd.DataFrame | IntoFrame | Mapping[str, Any] | Sequence[Any]
# A column's name, or a value for each row.
PerRow: TypeAlias = str | ArrayLike
