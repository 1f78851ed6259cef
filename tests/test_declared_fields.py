"""Declared fields are written under the keys that they name, come back equal, and are refused when damaged."""

import json
import pickle
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest

import survstat as ss
from survstat.results.codecs import Array, Converted, Derived, Flag, ListOf, Nullable, Number, Part, Text, Whole
from survstat.results.saving import Reader, SavedField, Writer, require, saved, stored


class Pair(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class Curve:
    kind = "steps"
    times: np.ndarray = field(metadata=saved(Array("steps", order="rising", empty=False)))
    codes: np.ndarray = field(metadata=saved(Array("steps + 1", dtype=np.intp, least=0, most="columns - 1")))
    owner: str = field(metadata=saved(Derived(lambda file: file["ties"])))


@dataclass(frozen=True, kw_only=True)
class Base:
    depth: int | None = field(metadata=saved(Nullable(Whole(most=9))))


@dataclass(frozen=True, kw_only=True)
class Model(Base):
    depth: int
    first: Curve = field(metadata=saved(Part(Curve, prefix="a_")))
    second: Curve | None = field(
        metadata=saved(
            Part(lambda file: {"steps": Curve}[file.values["kind"]], prefix="b_", nested=True, tag="kind"), absent=None
        )
    )
    ties: str = field(metadata=saved(Text(("efron", "exact"))))
    span: Pair = field(
        metadata=saved(Part(Pair, {"low": Number(nan=True), "high": SavedField(Number(infinite=True), "top")}))
    )
    thinned: bool = field(metadata=saved(Flag(), absent=False))
    _labels: tuple[str, ...] = field(metadata=saved(ListOf(Text(), "columns"), older=("a", "b")))
    _sd: np.ndarray = field(
        metadata=saved(Converted(Array("columns", least=0), np.square, lambda v, file: np.sqrt(v)), "variance")
    )

    @stored(Number(least=0))
    def _total(self):
        return float(self._sd.sum())

    def _check_saved(self, file):
        require(self.depth is not None, "it has no depth")


@pytest.fixture(scope="module")
def fit():
    return ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))


@pytest.fixture
def written():
    file = Writer()
    file.write(
        Model(
            depth=3,
            first=Curve(np.array([1.0, 2.0]), np.array([0, 1, 1]), "efron"),
            second=Curve(np.array([5.0]), np.array([1, 0]), "efron"),
            ties="efron",
            span=Pair(np.nan, np.inf),
            thinned=False,
            _labels=("x", "y"),
            _sd=np.array([2.0, 3.0]),
        )
    )
    values = json.loads(json.dumps(file.values, allow_nan=False))
    return values, {name: array.astype(float) for name, array in file.arrays.items()}


def test_keys_are_as_declared(written):
    values, arrays = written
    plain = {"depth": 3, "ties": "efron", "low": None, "top": "Inf", "labels": ["x", "y"], "total": 5}
    assert values == plain | {"second": {"kind": "steps"}}
    assert set(arrays) == {"a_times", "a_codes", "b_times", "b_codes", "variance"}
    assert arrays["variance"].tolist() == [4, 9]


def test_fields_come_back_and_a_stored_attribute_is_not_computed(written, fit):
    values, arrays = written
    del values["labels"], values["second"]
    model = Reader.of(values | {"total": 7}, arrays, fit.design).read(Model)
    assert (model.depth, model.second, model.thinned, model._labels, model._total) == (3, None, False, ("a", "b"), 7)
    assert (model.first.owner, model.first.codes.dtype, model._sd.tolist()) == ("efron", np.intp, [2, 3])
    np.testing.assert_equal(tuple(model.span), (np.nan, np.inf))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("depth", None),
        ("depth", 10),
        ("ties", "e"),
        ("top", None),
        ("low", "Inf"),
        ("labels", ["x"]),
        ("labels", "xy"),
        ("second", None),
        ("total", -1),
        ("a_times", np.array([2.0, 2.0])),
        ("a_times", np.array([1.0, np.inf])),
        ("a_times", np.array([1.0, 2.0, 3.0])),
        ("a_codes", np.array([0, 0.5, 1])),
        ("a_codes", np.array([0.0, 1, 2])),
        ("variance", np.array([1.0, np.nan])),
        ("variance", np.ones((1, 2))),
    ],
)
def test_damage_is_refused(written, fit, key, value):
    values, arrays = written
    (arrays if key in arrays else values)[key] = value
    with pytest.raises(ValueError, match=r"its |it has|must be"):
        Reader.of(values, arrays, fit.design).read(Model)


def test_a_given_attribute_survives_pickling(fit):
    other = pickle.loads(pickle.dumps(fit))
    assert not ss.Fit.concordance.is_known(other)
    ss.Fit.concordance.give(other, ss.Concordance(0.25, 0, 1, 3, 0))
    assert pickle.loads(pickle.dumps(other)).concordance.c == 0.25
