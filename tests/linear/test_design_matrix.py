"""The design matrix, against NumPy's products of the dense array."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import survstat as ss
from survstat._util.threads import ThreadPool
from survstat.formula import matrix as formula_matrix
from survstat.linear.blocks import Coded, Dense, Sparse
from survstat.linear.matrix import DesignMatrix

KINDS = ["dense", "coded", "sparse", "mixed"]


def example(kind, n=700, seed=0):
    """A matrix whose blocks interleave, and the same as an array. Some coded and sparse columns are nearly full."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(n, 4)) + np.array([0, 100, 0, -3])
    codes = rng.integers(-1, 9, n)
    common = np.where(rng.random(n) < 0.8, 0, rng.integers(-1, 3, n))
    slopes = rng.normal(size=n)
    scattered = rng.normal(size=(n, 5)) * (rng.random((n, 5)) < [0.1, 0.02, 0, 0.9, 0.3])
    parts = {
        "dense": [(Dense, [np.asfortranarray(numbers)], numbers)],
        "coded": [
            (Coded, [codes], codes[:, None] == np.arange(9)),
            (Coded, [common, slopes], (common[:, None] == np.arange(3)) * slopes[:, None]),
        ],
        "sparse": [(Sparse, [sparse.csc_array(scattered)], scattered)],
    }
    chosen = [part for name in parts if kind in (name, "mixed") for part in parts[name]]
    free = rng.permutation(sum(values.shape[1] for *_, values in chosen))
    x = np.empty((n, len(free)))
    blocks = []
    for block, fields, values in chosen:
        positions, free = np.split(free, [values.shape[1]])
        x[:, positions] = values
        blocks.append(block(positions, *fields))
    return DesignMatrix(blocks, n), x


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_products(kind, centred):
    matrix, x = example(kind)
    if centred:
        matrix = matrix.centred()
        x = x - x.mean(axis=0)
    rng = np.random.default_rng(1)
    n, p = x.shape
    square = rng.normal(size=(p, p))
    signed = rng.normal(size=n)
    close = {"rtol": 1e-10, "atol": 1e-9}
    assert_allclose(matrix.to_dense(), x, **close)
    assert_allclose(matrix.matvec(square[0]), x @ square[0], **close)
    assert_allclose(matrix.matmul(square), x @ square, **close)
    assert_allclose(matrix.rmatvec(signed), signed @ x, **close)
    assert_allclose(matrix.gram(), x.T @ x, **close)
    assert_allclose(matrix.squares(), (x**2).sum(axis=0), **close)
    for weights in (signed, signed**2):
        assert_allclose(matrix.gram(weights), x.T * weights @ x, **close)
        assert_allclose(matrix.squares(weights), weights @ x**2, **close)
    assert_allclose(matrix.quadratic_forms(square), (x @ square * x).sum(axis=1), **close)
    for other_kind in KINDS:
        other, z = example(other_kind, seed=2)
        other = other.centred()
        z -= z.mean(axis=0)
        assert_allclose(matrix.cross(other, signed), x.T * signed @ z, **close)
        middle = rng.normal(size=(p, z.shape[1]))
        assert_allclose(matrix.quadratic_forms(middle, other), (x @ middle * z).sum(axis=1), **close)
    groups = np.arange(n) % 9
    assert_allclose(matrix.sums_by(groups, 10, signed).to_dense(), np.eye(10)[groups].T * signed @ x, **close)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_columns_and_summaries(kind):
    matrix, x = example(kind)
    for rows in (np.array([5, 5, 699, 0]), slice(10, 90), slice(None, None, 7), x[:, 0] > 0, slice(0)):
        assert_array_equal(matrix.take(rows).to_dense(), x[rows])
        assert_allclose(matrix.take(rows).gram(), x[rows].T @ x[rows], atol=1e-9)
    which = np.array([3, 0, 2])
    assert_array_equal(matrix.columns(which), x[:, which])
    assert_array_equal(matrix.select(which).to_dense(), x[:, which])
    assert_array_equal(np.hstack([values for _, values in matrix.column_chunks()]), x)
    assert_array_equal(matrix.to_sparse().toarray(), x)
    assert_array_equal(DesignMatrix.stack([matrix, matrix.take(slice(3))]).to_dense(), np.vstack([x, x[:3]]))
    assert_array_equal(matrix.extremes(), [x.min(axis=0), x.max(axis=0)])
    assert_array_equal(matrix.indicators(), np.isin(x, [-1, 0, 1]).all(axis=0))
    assert_allclose(matrix.means(np.arange(700.0)), np.average(x, axis=0, weights=np.arange(700.0)))
    matrix.gram()
    assert_array_equal(pickle.loads(pickle.dumps(matrix)).to_dense(), x)


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_centring_is_exact_for_a_constant_column_and_precise_far_from_zero(hold):
    varying = np.random.default_rng(0).integers(0, 9, 1000) / 4
    matrix = DesignMatrix.of(hold(np.column_stack([np.full(1000, 0.1), 1e9 + varying]))).centred()
    assert_allclose(matrix.gram(), [[0, 0], [0, 1000 * varying.var()]], rtol=1e-12)


def test_results_do_not_depend_on_threads():
    matrix, x = example("mixed", n=80_000)
    matrix = matrix.centred()
    weights = np.abs(x[:, 0]) + 1

    def products(pool):
        return matrix.matvec(x[0], pool), matrix.rmatvec(weights, pool), matrix.gram(weights, pool)

    with ThreadPool(3) as pool:
        for threaded, serial in zip(products(pool), products(None), strict=True):
            assert_array_equal(threaded, serial)


def test_a_dense_array_is_not_copied():
    x = np.asfortranarray(np.arange(6.0).reshape(3, 2))
    assert np.shares_memory(DesignMatrix.of(x).to_dense(), x)


def test_vectors_of_the_wrong_length_are_refused():
    matrix, _ = example("dense")
    for product in (matrix.matvec, matrix.rmatvec, matrix.gram, matrix.squares):
        with pytest.raises(ValueError, match="not match"):
            product(np.ones(5))


def test_too_many_cells_are_refused_before_they_are_made():
    with pytest.raises(ss.FormulaError, match="too large"):
        DesignMatrix.of_codes(np.arange(50_000), 50_000).to_dense()


@pytest.mark.parametrize("terms", ["x + g + z", "x * g", "g * h", "x:g:z", "(x > 0) * relevel(g, '7')"])
def test_a_coded_term_has_the_columns_of_the_dense_one(terms, monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(500, 2)), columns=["x", "z"]).assign(time=1.0, h=rng.choice(list("abc"), 500))
    data["g"] = pd.Categorical(rng.integers(0, 40, 500).astype(str))
    data.loc[3, "g"] = None
    data.loc[4, "x"] = None
    fitted = ss.survreg("Surv(time) ~ " + terms, data, scale=1, maxit=0)
    coded = fitted.design.apply(data).x
    monkeypatch.setattr(formula_matrix, "_LEAST_CODED", np.inf)
    assert_array_equal(coded, fitted.design.apply(data).x)
