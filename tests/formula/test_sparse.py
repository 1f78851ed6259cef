"""Sparse columns and matrices give what their dense copies give, and are never made dense on the way."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from survstat import InputError, survsplit
from survstat.data.folds import fingerprints
from survstat.data.holdout import canonical_order, validation_folds
from survstat.data.table import Table
from survstat.fitting.frames import Frames
from survstat.formula import Design, model_frame

N = 60


@pytest.fixture
def parts():
    random = np.random.default_rng(0)
    x = random.normal(size=(N, 5)) * (random.random((N, 5)) < 0.3)
    return {"t": random.integers(1, 6, N), "e": random.integers(2, size=N), "age": random.normal(size=N)}, x


def read(formula, data, **options):
    return model_frame(f"Surv(t, e) ~ {formula}", data, fitter="test", **options)


def n_dense(rows):
    return len(rows.matrix.split.dense.positions)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix])
@pytest.mark.parametrize("in_env", [False, True])
def test_a_sparse_matrix_is_a_term(parts, form, in_env):
    columns, x = parts
    x[3, 2] = np.nan
    env = {"X": form(x)} if in_env else None
    data = columns if in_env else {"X": form(x)} | columns
    frame = read("age + X", data, env=env, subset=np.arange(1, N))
    assert frame.design.names == ["age", "X1", "X2", "X3", "X4", "X5"]
    assert frame.n_missing == 1
    assert n_dense(frame) == 1
    assert_array_equal(frame.x[:, 1:], np.delete(x, [0, 3], axis=0))
    new = Design.from_dict(frame.design.to_dict()).apply(data, env)
    assert np.flatnonzero(~new.complete).tolist() == [3]
    assert n_dense(new) == 1
    assert_array_equal(frame.design.apply(columns | {"X": x}).x, new.x)
    assert_array_equal(read("age:X", data, env=env).x, read("age:X", columns | {"X": x}).x)


def test_rows_are_taken_from_a_sparse_matrix(parts):
    columns, x = parts
    taken = Table(columns | {"X": sparse.coo_array(x)}).take(np.array([4, 4, 0]))
    assert_array_equal(taken["X"].toarray(), x[[4, 4, 0]])


def test_faults_in_a_sparse_matrix_are_named(parts):
    columns, x = parts
    with pytest.raises(InputError, match="X in env has 59 rows"):
        read("X", columns, env={"X": sparse.csr_array(x[1:])})
    with pytest.raises(InputError, match="X has several columns"):
        read("log(X)", columns, env={"X": sparse.csr_array(x)})
    with pytest.raises(InputError, match="X must hold numbers"):
        read("X", columns, env={"X": sparse.csr_array(x * 1j)})
    with pytest.raises(InputError, match="Put a matrix in a dict"):
        read("X", sparse.csr_array(x))
    with pytest.raises(InputError, match="X has several columns, which cannot be copied"):
        survsplit("Surv(t, e) ~ .", columns | {"X": sparse.csr_array(x)}, [2])
    x[7, 1] = np.inf
    with pytest.raises(InputError, match="X2 is infinite in row 7"):
        read("X", columns, env={"X": sparse.csr_array(x)})


@pytest.mark.parametrize("container", [pd.DataFrame, dict])
def test_sparse_columns_stay_sparse(parts, container):
    columns, x = parts
    x[5, 0] = np.nan
    plain = {f"x{j}": x[:, j] for j in range(5)} | {"count": (x[:, 1] > 0) * 2}
    data = container(columns | {name: pd.arrays.SparseArray(values, fill_value=0) for name, values in plain.items()})
    frame = read(".", data)
    wanted = read(".", columns | plain)
    assert n_dense(frame) == 1
    assert frame.design.to_dict() == wanted.design.to_dict()
    assert_array_equal(frame.x, wanted.x)
    assert_array_equal(frame.design.apply(data).x, wanted.design.apply(columns | plain).x)
    assert_array_equal(read("x1 * age", data).x, read("x1 * age", columns | plain).x)


def test_sparse_dummies_keep_the_names_of_booleans(parts):
    data = pd.DataFrame(parts[0] | {"g": np.resize(list("abcd"), N)})
    compact, plain = (pd.get_dummies(data, columns=["g"], sparse=flag) for flag in (True, False))
    frame = read(".", compact)
    assert frame.design.names == ["age", "g_aTRUE", "g_bTRUE", "g_cTRUE", "g_dTRUE"]
    assert n_dense(frame) == 1
    assert n_dense(frame.design.apply(compact)) == 1
    assert_array_equal(frame.x, read(".", plain).x)
    assert_array_equal(Design.from_dict(frame.design.to_dict()).apply(plain).x, frame.x)


def test_what_a_sparse_column_leaves_out_may_be_missing(parts):
    columns, x = parts
    values = np.where(x[:, 0] == 0, np.nan, x[:, 0])
    assert read("x", columns | {"x": pd.arrays.SparseArray(values)}).n_missing == np.count_nonzero(x[:, 0] == 0)


def test_folds_and_checks_need_no_dense_copy(parts):
    columns, x = parts
    copies = np.random.default_rng(1).integers(N, size=2 * N)
    frame = read("scale(age) + X", columns | {"X": sparse.csr_array(x)}, subset=copies)
    dense = read("scale(age) + X", columns | {"X": x}, subset=copies)
    assert_allclose(fingerprints(frame), fingerprints(dense), rtol=1e-14)
    assert_array_equal(copies[canonical_order(frame)], copies[canonical_order(dense)])
    assert_array_equal(*(validation_folds(each, 3, np.random.default_rng(0)) for each in (frame, dense)))
    assert_allclose(Frames(frame).means(), dense.x.mean(axis=0), atol=1e-14)
    Frames(frame).check_magnitude()
    relearnt = frame.relearnt(np.arange(N))
    assert n_dense(relearnt) == 1
    assert "x" not in vars(frame) | vars(relearnt)
