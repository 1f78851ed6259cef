"""The one record of rows, and what a fitter declares of itself."""

import inspect
import pickle
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from survstat import FormulaError, InputError
from survstat.data.row_arguments import RowArgument
from survstat.fitting.declaration import Call, Declaration
from survstat.formula import Design, ModelFrame, model_frame
from survstat.formula.call import Function
from survstat.formula.functions import FUNCTIONS
from survstat.linear.penalty import TermPenalty

F = "Surv(t, e) ~ ."


@Declaration(
    specials=("strata", "cluster"),
    columns={
        "id": RowArgument(role="subject"),
        "rate": RowArgument("numbers", missing="drop"),
        "cluster": RowArgument(role="cluster"),
    },
    responses=(),
    keep_missing=lambda given: "any" if given["tolerant"] else "none",
    dask=True,
)
def toy(call, formula, data, *, weights=None, subset=None, id=None, rate=None, cluster=None, tolerant=False, size=1):
    with call.read_frames() as frames:
        return call, frames.ask(lambda frame: frame)


@pytest.fixture
def data():
    return pd.DataFrame(
        {
            "t": [5.0, 3, 4, 1, 2, 6],
            "e": [1, 0, 1, 1, 0, 1],
            "x": [0.5, np.nan, 1.5, 2, 1, 3],
            "who": list("abccde"),
            "r": [0.1, 0.2, 0.3, np.nan, 0.5, 0.6],
        }
    )


def labels(factor):
    return [factor.levels[code] for code in factor.codes]


@pytest.mark.parametrize("by_name", [True, False])
def test_named_columns_follow_subsets_missing_values_and_take(data, by_name):
    given = {"id": "who", "rate": "r"} if by_name else {"id": data.pop("who"), "rate": data.pop("r").to_numpy()}
    frame = toy(F, data, subset=[5, 4, 3, 1, 0], **given)[1]
    assert frame.design.names == ["x"]
    assert frame.n_missing == 2
    assert labels(frame.factor("id")) == ["e", "d", "a"]
    taken = pickle.loads(pickle.dumps(frame.take(np.array([2, 2, 0])).detached()))
    assert labels(taken.factor("id")) == ["a", "a", "e"]
    assert taken.numbers("rate").tolist() == [0.1, 0.1, 0.6]
    assert taken.x[:, 0].tolist() == [0.5, 0.5, 3]
    assert taken.y.time.tolist() == [5, 5, 6]
    assert taken.index.tolist() == [0, 0, 5]
    twice = ModelFrame.concatenate([frame, frame])
    assert twice.rows.tolist() == [5, 4, 0] * 2
    assert labels(twice.factor("id")) == ["e", "d", "a"] * 2


def test_named_columns_reach_dask_partitions(data):
    dd = pytest.importorskip("dask.dataframe")
    lazy = dd.from_pandas(data.fillna({"x": 0}), npartitions=3)
    frame = toy("Surv(t, e) ~ x", lazy, id="who", rate=lazy["t"] / 10)[1]
    assert_array_equal(frame.numbers("rate"), data["t"] / 10)
    assert pd.factorize(frame.factor("id").codes)[0].tolist() == [0, 1, 2, 2, 3, 4]


def test_faulty_arguments_are_refused_by_name(data):
    with pytest.raises(InputError, match="id is missing in row 3"):
        toy("Surv(t, e) ~ x", data, id="r")
    with pytest.raises(InputError, match="id has blank text"):
        toy("Surv(t, e) ~ x", data, id=["a", "b", "", "", "c", "d"])
    with pytest.raises(InputError, match="rate must be numbers"):
        toy("Surv(t, e) ~ x", data, rate="who")
    with pytest.raises(InputError, match="not both"):
        toy("Surv(t, e) ~ x + cluster(who)", data, cluster="x")
    with pytest.raises(InputError, match="toy does not support delayed entry"):
        toy("Surv(t / 2, t, e) ~ x", data)
    with pytest.raises(TypeError, match=r"toy\(\) got an unexpected keyword argument 'ids'"):
        toy(F, data, ids="who")


def test_a_call_knows_its_text_and_its_arguments(data):
    @dataclass
    class Sizes:
        size: int
        depth: int

    call, frame = toy("Surv(t, e) ~ x", data, cluster=data["who"], size=np.int64(3), tolerant=False)
    assert call.text == 'toy("Surv(t, e) ~ x", data, cluster=..., size=3)'
    assert call.fill(Sizes, depth=2) == Sizes(3, 2)
    assert labels(frame.cluster) == list("accde")
    assert next(iter(inspect.signature(toy).parameters)) == "formula"
    assert Call.of(partial(toy, tolerant=True)).frame_options.keep_missing == "any"
    assert Call.of(lambda formula, data: None) is None


def test_a_right_side_can_make_strata_or_groups(data):
    formula = "Surv(t, e) ~ I(x > 1) + strata(e)"
    frame = model_frame(formula, data, fitter="toy", specials=["strata"], right_side="groups")
    assert labels(frame.factor("groups")) == [f"I(x > 1)={str(x > 1).upper()}" for x in data.dropna(subset="x")["x"]]
    assert labels(frame.strata) == [f"e={e}" for e in data.dropna(subset="x")["e"]]
    frame = model_frame("Surv(t) ~ e * who", data, fitter="toy", right_side="strata")
    assert labels(frame.strata) == [f"e={e}, who={who}" for e, who in zip(data["e"], data["who"], strict=True)]
    assert frame.design.grouping == ("e", "who")
    assert_array_equal(Design.from_dict(frame.design.to_dict()).apply(data).strata.codes, frame.strata.codes)


def test_a_formula_may_have_no_left_side(data):
    options = {"fitter": "toy", "left_side": False, "cluster_by": "who"}
    frame = model_frame("~ . - r - t", data, **options)
    assert frame.y is None
    assert frame.design.names == ["e", "x"]
    assert labels(frame.cluster) == list("acde")
    assert Design.from_dict(frame.design.to_dict()).clusters(data).tolist() == [0, 1, 2, 2, 3, 4]
    with pytest.raises(FormulaError, match="write the formula as '~ x'"):
        model_frame("Surv(t) ~ x", data, **options)


def test_a_term_may_carry_a_penalty(data, monkeypatch):
    def shrunk(call):
        x = call.vector("x")
        size = len(x.levels)
        return x._replace(penalty=TermPenalty("", np.arange(size), np.ones(size), strength=3))

    monkeypatch.setitem(FUNCTIONS, "shrunk", Function("x", shrunk))
    formula = "Surv(t) ~ e + shrunk(factor(who)) + shrunk(cbind(x, r))"
    design = model_frame(formula, data, fitter="toy", penalties=True).design
    assert [term.name for term in design.penalty.terms] == design.terms[1:]
    assert design.penalty.gradient(np.ones(8)).tolist() == [0] + [3] * 7
    assert_array_equal(Design.from_dict(design.to_dict()).apply(data).x[[0, 2], 1:6], np.eye(5)[[0, 2]])
    with pytest.raises(FormulaError, match="toy does not support penalised terms"):
        model_frame(formula, data, fitter="toy")
    with pytest.raises(FormulaError, match="cannot be part of an interaction"):
        model_frame("Surv(t) ~ e * shrunk(who)", data, fitter="toy", penalties=True)
