"""One list of categories for a column whose partitions each have their own."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import pandas as pd

from survstat._util.errors import InputError
from survstat.data.columns import decode_dictionary, is_dictionary


def _merged_categories(found: list[pd.Index], name: object, ordered: bool) -> pd.Index:
    """The list that holds every partition's categories in their order, or else all of them, sorted."""
    found = [own for own in found if len(own)] or found
    longest = max(found, key=len)
    if all(longest[longest.isin(own)].equals(own) for own in found):
        return longest
    if ordered and not all(own.is_monotonic_increasing for own in found):
        raise InputError(f"the partitions do not agree on the order of {name}: set it with .cat.set_categories")
    return pd.Categorical(longest.append(found)).categories


def _categorical(column: pd.Series) -> pd.Series:
    if is_dictionary(column.dtype):
        return pd.Series(decode_dictionary(column.array), column.index)
    return column.astype("category")


def own_categories(column: pd.Series) -> tuple[pd.Index, list[Any]]:
    """A partition's categories and, of an Arrow dictionary, those that occur, in the order in which they do."""
    values = _categorical(column)
    return values.cat.categories, values.dropna().unique().tolist() if is_dictionary(column.dtype) else []


def common_dtype(
    found: Sequence[tuple[pd.Index, list[Any]]], name: object, ordered: bool, is_status: bool
) -> pd.CategoricalDtype:
    """From the partitions' `own_categories`. A status's are sorted if nobody chose their order."""
    categories = _merged_categories([own for own, _ in found], name, ordered)
    appearing = list(dict.fromkeys(chain(*(met for _, met in found))))
    by_chance = appearing == categories.tolist() or all(own.tolist() == met for own, met in found)
    return pd.CategoricalDtype(
        categories.sort_values() if is_status and by_chance and not ordered else categories, ordered
    )


def with_categories(data: pd.DataFrame, dtypes: dict[Any, pd.CategoricalDtype]) -> pd.DataFrame:
    data = data.copy(deep=False)
    for key in dtypes.keys() & set(data.columns):
        # astype would leave a column as it is if only the order of its categories differs.
        data[key] = _categorical(data[key]).cat.set_categories(dtypes[key].categories, dtypes[key].ordered)
    return data
