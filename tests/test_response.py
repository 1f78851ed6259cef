import copy
import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import inf, nan
from numpy.testing import assert_array_equal

from survstat._util.errors import DataWarning, InputError
from survstat.data.surv import Surv

FROM_R = json.loads((Path(__file__).parent / "formula" / "fixtures" / "responses.json").read_text())


def from_json(values):
    if not isinstance(values, list):
        return values
    return [from_json(v) if isinstance(v, list) else {"NA": nan, "Inf": inf, "-Inf": -inf}.get(v, v) for v in values]


@pytest.mark.filterwarnings("ignore:.*never at risk")
@pytest.mark.parametrize("case", FROM_R, ids=[f"{i}-{case['type']}" for i, case in enumerate(FROM_R)])
def test_matches_r(case):
    arguments = {name: from_json(values) for name, values in case["arguments"].items()}
    if case["levels"]:
        arguments["event"] = pd.Categorical(arguments["event"], case["levels"])
    y = Surv(**arguments)
    expected = pd.DataFrame(from_json(case["matrix"]), columns=case["columns"], dtype=float)
    expected.loc[case["missing"]] = nan
    if y.type == "interval":
        expected["time2"] = expected.time2.where(expected.status == 3)  # R fills the unused cells with 1
    assert y.type == case["type"]
    assert y.causes == tuple(case["levels"][1:])
    assert y.isna().tolist() == case["missing"]
    pd.testing.assert_frame_equal(y.to_frame(), expected)
    assert_array_equal(np.asarray(y), expected)


def test_bounds_of_every_kind_of_row():
    y = Surv([4, 10, nan, 3, nan], [4, nan, 5, 7, nan], type="interval2")
    assert_array_equal(y.lower, [4, 10, -inf, 3, nan])
    assert_array_equal(y.upper, [4, inf, 5, 7, nan])
    assert_array_equal(y.time, [4, 10, 5, 3, nan])
    assert y.event.tolist() == [True, False, True, True, False]
    assert y.counts() == {"exact": 1, "right": 1, "left": 1, "interval": 1}
    assert y.entry is None and y.cause is None
    left = Surv([2, 3], [0, 1], type="left")
    assert (left.lower.tolist(), left.upper.tolist()) == ([-inf, 3], [2, 3])


def test_entry_joins_any_type_and_leaves_the_bounds_alone():
    y = Surv([2, nan, 9], [8, 6, nan], type="interval2", entry=[4, 3, nan], origin=1)
    assert_array_equal(y.entry, [3, 2, nan])
    assert_array_equal(y.lower, [1, -inf, nan])
    assert list(y.to_frame()) == ["entry", "time1", "time2", "status"]
    assert Surv([5, 6], [1, 0], entry=2).entry.tolist() == [2, 2]


def test_rows_of_zero_length_become_missing():
    with pytest.warns(DataWarning, match="row 1"):
        y = Surv([0, 4], [3, 4], [1, 1])
    assert y.isna().tolist() == [False, True]


def test_mstate_makes_any_status_categorical():
    y = Surv([1, 2, 3], [0, 2, 1], type="mstate")
    assert (y.type, y.causes, y.cause.tolist()) == ("mright", ("1", "2"), [0, 2, 1])
    assert Surv([0, 0], [1, 2], [0, 3], type="mstate").type == "mcounting"


@pytest.mark.parametrize(
    "time",
    [
        pd.to_timedelta([36, 48, None], unit="h"),
        pd.Series(pd.to_timedelta([36, 48, None], unit="h")).astype("timedelta64[s]"),
        pd.Series(pd.to_timedelta([36, 48, None], unit="h")).astype("duration[ms][pyarrow]"),
        [pd.Timedelta(hours=36).to_pytimedelta(), pd.Timedelta(days=2).to_pytimedelta(), None],
        pd.array([1.5, 2, None], dtype="Float64"),
        pl.Series([1.5, 2, None]),
        np.ma.array([1.5, 2, 3], mask=[False, False, True]),
        [1.5, 2, pd.NA],
    ],
)
def test_forms_of_time(time):
    assert_array_equal(Surv(time, [1, 0, 1]).time, [1.5, 2, nan])


@pytest.mark.parametrize(
    "status",
    [[True, False, None], pd.array([True, False, None]), pd.array([2, 1, None]), pl.Series([True, False, None])],
)
def test_forms_of_status(status):
    assert_array_equal(Surv([1, 2, 3], status).status, [1, 0, nan])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([1, 2, 3], pd.Series([0, 1, 2], name="dead")), {}, r"dead.*0, 1, 2.*dead == value.*factor\(dead\)"),
        (([1, 2, 3], [1, 2, 3]), {}, "status.*1, 2, 3"),
        (([1, 2], [7, 9]), {}, "interval2"),
        (([1, 2], ["no", "yes"]), {}, "no, yes.*status == 'value'"),
        (([1, 2], pd.Categorical(["none", "none"])), {}, "a level for censoring"),
        (([1, 2], pd.Categorical(["a", "b"])), {"type": "left"}, "competing risks"),
        ((pd.to_datetime(["2020-01-01"]), [1]), {}, "subtract the origin date"),
        ((["1", "2"], [1, 1]), {}, "time holds text"),
        (([1, "n/a"], [1, 1]), {}, "'n/a' in row 1"),
        (([1, inf], [1, 1]), {}, "time is infinite in row 1"),
        (([1, inf], [1, 0]), {}, "time is infinite in row 1"),
        (([0, 5], [1, 4], [1, 1]), {}, r"row 1.*time \(5\) is after time2 \(4\)"),
        (([0, 5], [1, 4]), {"type": "interval2"}, "row 1"),
        (([0, 5], [1, 4], [3, 3]), {"type": "interval"}, "row 1"),
        (([0, 5], [1, 6], [3, 4]), {"type": "interval"}, "4 in row 1"),
        (([0, 5], [1, 6], [True, False]), {"type": "interval"}, "TRUE/FALSE"),
        (([5, 5], [1, 0]), {"entry": [1, 6]}, r"row 1.*entry \(6\)"),
        (([nan], [5]), {"type": "interval2", "entry": [6]}, "row 0"),
        (([0], [5], [1]), {"entry": [1]}, "entry="),
        (([1, 2], [1, 0, 1]), {}, "status has 3 values, but time has 2"),
        (([1, 2], [1]), {}, "status has 1 values"),
        (([1], [1]), {"type": "int"}, "type='int'"),
        (([1], [1]), {"type": 3}, "type=3"),
        (([1], [1]), {"type": "interval"}, "interval2"),
        (([1], [1]), {"origin": inf}, "origin"),
        ((np.ones((2, 2)),), {}, "single column"),
        ((None,), {}, "needs a time"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(InputError, match=message):
        Surv(*arguments, **options)


def test_printing():
    assert str(Surv([5, 2.5, nan], [0, 1, 1])) == "5+ 2.5 NA"
    assert str(Surv([nan, 3, 4], [5, 7, 4], type="interval2")) == "5- [3, 7] 4"
    assert repr(Surv([0, 1], [5, 2], [0, 1])) == "Surv(counting, 2 rows): (0,5+] (1,2]"
    assert str(Surv([1, 2], pd.Categorical(["none", "death"], ["none", "death"]))) == "1+ 2:death"
    assert str(Surv([3], [7], type="interval2", entry=1)) == "[3, 7] (entry 1)"
    assert str(Surv(np.arange(1000))) == "0 1 2 3 4 5 6 7 8 9 ... 995 996 997 998 999"


def test_indexing_does_not_recode():
    y = Surv([1, 2, 3, 4], [1, 2, 1, 1], entry=0)
    assert y[[0, 2]].status.tolist() == [0, 0]
    assert str(y[-1]) == "(0,4+]"
    assert y[y.event].time.tolist() == [2]
    assert y[::2].lower.flags.c_contiguous and len(y[[]]) == 0
    assert [len(row) for row in y] == [1] * 4
    with pytest.raises(IndexError):
        y[4]


def test_is_immutable_and_independent_of_its_input():
    time, entry = np.array([1.0, 2]), np.zeros(2)
    y = Surv(time, entry=entry)
    time[0] = entry[0] = 9
    for same in y, y[:], pickle.loads(pickle.dumps(y)), copy.deepcopy(y):
        assert str(same) == "(0,1] (0,2]"
        assert not any(array.flags.writeable for array in (same.lower, same.upper, same.entry))
    with pytest.raises(AttributeError):
        y.lower = time


VALUES = st.sampled_from([0, 1, 2, 3, -1, 2.5, nan, inf, -inf])


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(
    st.lists(st.tuples(VALUES, VALUES, VALUES, VALUES), max_size=2),
    st.sampled_from([("right", 2), ("left", 2), ("counting", 3), ("interval", 3), ("interval2", 2), ("mstate", 2)]),
    st.booleans(),
)
def test_any_numbers_give_consistent_bounds_or_an_input_error(rows, form, delayed):
    columns = np.reshape(rows, (-1, 4)).T
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        try:
            y = Surv(*columns[: form[1]], type=form[0], entry=columns[3] if delayed else None)
        except InputError:
            return
    assert_array_equal(y.isna(), np.isnan(y.upper))
    y = y[~y.isna()]
    assert (y.lower <= y.upper).all() and np.isfinite(y.time).all()
    assert sum(y.counts().values()) == len(y) and min(y.counts().values()) >= 0
    assert y.entry is None or (y.entry < y.upper).all()
