"""The renderer that every summary shares."""

import pickle
import textwrap

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from survstat._util.report import Sheet, Summary, fill


def test_a_table_is_laid_out_under_its_headings():
    cells = Sheet({"n": ["1", "200"], "100%\nof it": ["%s", ""]}, ["a\n b", 7])
    assert str(Summary("Title", {"A": "x", "Long": "y"}, [cells, Sheet({"n": []}, [])], ["Note."])).split("\n") == [
        *("Title", "", "A:    x", "Long: y", ""),
        "       n   100%",
        "          of it",
        "---------------",
        "a b    1     %s",
        "7    200       ",
        *("", "Note."),
    ]


@settings(derandomize=True, database=None, max_examples=200, deadline=None)
@given(st.text("a- \t\n\xa0", max_size=12), st.integers(0, 10).map(lambda extra: " " * (86 + extra)))
def test_text_is_filled_as_by_textwrap(text, label):
    assert fill(text, label) == textwrap.fill(text, 100, initial_indent=label, subsequent_indent=label)


def test_a_sheet_is_read_as_a_frame_of_its_own():
    values = np.array([1.0, 2.0])
    summary = Summary("Title", {}, table=Sheet({"x": values}, ("a", "b"), "group"))
    truth = pd.DataFrame({"x": [1.0, 2.0]}, pd.Index(["a", "b"], name="group"))
    assert "table" in dir(summary)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(summary)).table, truth)
    summary.table.iloc[0, 0] = 5
    assert summary.table.iloc[0, 0] == 5 and values[0] == 1
    with pytest.raises(AttributeError, match="tables"):
        _ = summary.tables
