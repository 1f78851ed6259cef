"""What learners do with rows unlike any that they were fitted to."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

SAVED = Path(__file__).parents[1] / "saved"
FORMULA = "Surv(time, event) ~ x + z + shop"
LEARNERS = {
    "trees": lambda formula, data: ss.survboost(formula, data, n_rounds=40),
    "lines": lambda formula, data: ss.survboost(formula, data, learner="linear", n_rounds=100),
    "splines": lambda formula, data: ss.survboost(formula, data, learner="spline", n_rounds=100),
    "tree": lambda formula, data: ss.survtree(formula, data, max_depth=4, min_leaf=30),
    "forest": lambda formula, data: ss.survforest(formula, data, n_trees=30),
    "svm": ss.survsvm,
    "net": lambda formula, data: ss.survnet(formula, data, hidden=8, ensemble=1, epochs=15),
}


def customers(n=800):
    """`z` is far from 0, so that 0 would be a poor stand-in."""
    random = np.random.default_rng(0)
    x, z, shop = random.normal(size=n), random.normal(50, 1, n), random.integers(0, 5, n)
    time = random.exponential(np.exp(-x - (z - 50) - 0.4 * (shop - 2)))
    return pd.DataFrame(
        {"time": time.clip(max=3), "event": time < 3, "x": x, "z": z, "shop": np.array(list("abcde"))[shop]}
    )


@pytest.fixture(scope="module", params=LEARNERS)
def fit(request):
    return LEARNERS[request.param](FORMULA, customers())


def warned(predict):
    with pytest.warns(ss.UnseenValueWarning) as caught:
        result = predict()
    assert len(caught) == 1
    return result, str(caught[0].message)


def test_one_counted_warning_and_the_other_rows_are_untouched(fit, tmp_path):
    new = customers()[:6]
    odd = new.assign(shop=["new", "new", *new["shop"][2:]], z=new["z"].where(~new.index.isin([1, 2])))
    risk, message = warned(lambda: fit.predict(odd, "risk"))
    assert message.startswith("3 of 6 rows") and "shop has a new level, such as 'new', in 2" in message
    assert "z is missing in 2" in message and np.isfinite(risk).all()
    assert_allclose(risk[3:], fit.predict(new, "risk")[3:])
    fit.save(tmp_path / "fit")
    assert_allclose(warned(lambda: ss.load(tmp_path / "fit").predict(odd, "risk"))[0], risk)


def test_a_missing_number_counts_as_the_median(fit):
    new = customers()[:50]
    risk, _ = warned(lambda: fit.predict(new.assign(z=None), "risk"))
    assert_allclose(risk, fit.predict(new.assign(z=customers()["z"].median()), "risk"))


def test_a_new_level_is_within_the_known_ones(fit):
    new = customers()[:200]
    known = [fit.predict(new.assign(shop=shop), "risk").mean() for shop in "abcde"]
    risk, _ = warned(lambda: fit.predict(new.assign(shop="new"), "risk"))
    assert min(known) - 1e-9 <= risk.mean() <= max(known) + 1e-9


@pytest.mark.parametrize("right", ["shop", "factor(shop)", "x:shop", "interaction(shop, x > 0)", "ns(z, 3) + shop"])
@pytest.mark.parametrize("learner", ["lines", "forest"])
def test_however_the_level_is_reached(learner, right):
    fit = LEARNERS[learner](f"Surv(time, event) ~ {right}", customers())
    risk, message = warned(lambda: fit.predict({"shop": ["new", "a"], "x": [1, 1], "z": [50, 50]}, "risk"))
    assert np.isfinite(risk).all() and message.startswith("1 of 2") and "missing" not in message


def test_a_level_that_was_declared_but_unused_is_new():
    data = customers().astype({"shop": pd.CategoricalDtype(list("abcdef"))})
    fit = LEARNERS["lines"](FORMULA, data)
    risks = [warned(lambda shop=shop: fit.predict(data[:1].assign(shop=shop), "risk"))[0] for shop in "fg"]
    assert_allclose(*risks)


def test_an_empty_row_and_a_new_stratum_have_no_prediction():
    fit = LEARNERS["trees"]("Surv(time, event) ~ x + z + strata(shop)", customers())
    new = {"x": [None, 0, 0, 0], "z": [None, 50, None, 50], "shop": ["a", "new", "a", "a"]}
    survival, message = warned(lambda: fit.curves(new).survival([1])[:, 0])
    assert np.isnan(survival).tolist() == [True, True, False, False]
    assert message.startswith("2 of 4") and message.endswith("1 cannot be, and get NaN")


def test_a_value_that_was_missing_at_the_fit_is_no_surprise():
    data = customers().assign(z=lambda data: data["z"].where(data.index % 5 > 0))
    assert np.isfinite(LEARNERS["trees"](FORMULA, data).predict(data, "risk")).all()


def test_the_warning_can_be_made_an_error_and_regressions_stay_strict(fit):
    new = {"x": [0, 0], "z": [50, None], "shop": ["a", "a"]}
    with warnings.catch_warnings(action="error"), pytest.raises(ss.UnseenValueWarning):
        fit.predict(new, "risk")
    cox = ss.coxph(FORMULA, customers())
    assert cox.predict(new, "risk").isna().tolist() == [False, True]
    with pytest.raises(ss.InputError, match="did not see"):
        cox.predict(new | {"shop": ["new", "a"]})


def test_an_older_file_gives_nan_where_it_has_no_stand_in():
    fit = ss.load(SAVED / "survboost-linear-v1.survstat")
    new = pd.DataFrame(json.loads((SAVED / "survboost-linear-v1.json").read_text())["newdata"])
    risk, message = warned(lambda: fit.predict(new.assign(karno=new["karno"].where(new.index > 0)), "risk"))
    assert risk.isna().tolist() == list(new.index == 0) and message.endswith("NaN")


def test_cross_validation_scores_a_rare_level_quietly():
    data = customers(200)
    data.loc[0, "shop"] = "rare"
    assert np.isfinite(ss.cross_validate(ss.survtree, FORMULA, data, max_depth=2).avg_loss).all()


def test_a_saved_network_predicts_without_torch(tmp_path):
    fit = LEARNERS["net"](FORMULA, customers(200))
    fit.save(tmp_path / "net")
    row = {"x": 1.0, "z": 50.0, "shop": "a"}
    code = (
        "import sys; sys.modules['torch'] = None; import survstat as ss; fit = ss.load(sys.argv[1]); "
        f"str(fit); fit.save(sys.argv[1]); print(fit.predict([{row}], 'median_time').item())"
    )
    printed = subprocess.run([sys.executable, "-c", code, tmp_path / "net"], capture_output=True, check=True).stdout
    assert float(printed) == fit.predict([row], "median_time").item()


def test_the_saved_sample_has_its_stand_ins():
    fit = ss.load(SAVED / "survnet-stand-ins-v4.survstat")
    risk, _ = warned(lambda: fit.predict({"karno": [None, 60], "celltype": "adeno"}, "risk"))
    assert risk[0] == pytest.approx(risk[1])  # 60 is the median of the veteran data


@pytest.mark.parametrize("right", ["x * z", "shop * z", "ns(x, df = 2) * shop * z"])
def test_an_interaction_keeps_the_variables_that_are_known(right):
    data = customers(300)
    fit = ss.survsvm(f"Surv(time, event) ~ {right}", data)
    risk, _ = warned(lambda: fit.predict(data[:9].assign(z=None), "risk"))
    assert_allclose(risk, fit.predict(data[:9].assign(z=data["z"].median()), "risk"))


def test_a_new_level_in_an_interaction_has_the_mean_effect():
    data = customers(300)
    fit = ss.survsvm("Surv(time, event) ~ shop * z", data)
    risk, _ = warned(lambda: fit.predict({"shop": "new", "z": [52]}, "risk"))
    assert_allclose(risk, fit.predict(data.assign(z=52), "risk").mean())


@pytest.mark.parametrize("right", ["x * z", "shop * z", "x:z", "shop / z", "x + shop * I(z > 50)"])
@pytest.mark.parametrize("learner", ["trees", "lines", "tree"])
def test_any_interaction_is_served(learner, right):
    data = customers(200)
    fit = LEARNERS[learner](f"Surv(time, event) ~ {right} + w", data.assign(w=data["x"] ** 2))
    odd = data[:3].assign(w=1.0, z=[None, 50, None], shop=["a", "new", "new"])
    assert np.isfinite(warned(lambda: fit.predict(odd, "risk"))[0]).all()
