"""survtree against algebra, survfit, survdiff and simulations."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from simulation import simulate

import survstat as ss

PRICES = np.arange(61)


def auctions(n, seed=0):
    """Slots a, c and e have one price distribution and the others another, with the same mean: the curves cross."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"slot": rng.choice(list("abcdef"), n), "site": rng.choice(list("uvwxyz"), n)})
    price = np.where(d["slot"].isin(list("ace")), rng.integers(15, 26, n), rng.integers(1, 40, n))
    bid = rng.integers(5, 45, n)
    return d.assign(price=price, bid=bid, time=np.minimum(price, bid - 1), event=price < bid)


def statistic(y, left):
    test = ss.survdiff(f"{y[0]} ~ left", y[1].assign(left=left))
    return min(((test.obs - test.exp) ** 2 / test.exp).sum(), 2 * (test.obs * np.log(test.obs / test.exp)).sum())


def test_the_statistic_is_survdiffs_sum_over_groups(lung):
    tree = ss.survtree("Surv(time, status) ~ sex", lung, max_depth=1)
    assert_allclose(tree.nodes["statistic"][0], statistic(("Surv(time, status)", lung), lung["sex"]))
    sick = lung.assign(sick=lung["ph.ecog"] > 1)  # a small side with many events, where the likelihood ratio is less
    capped = ss.survtree("Surv(time, status) ~ sick", sick, max_depth=1).nodes["statistic"][0]
    assert_allclose(capped, statistic(("Surv(time, status)", sick), sick["sick"]))
    assert list(tree.nodes["condition"]) == ["all", "sex <= 1.5", "sex > 1.5"]
    assert list(tree.nodes["n"]) == [228, 138, 90] and list(tree.nodes["events"]) == [165, 112, 53]


def test_the_split_is_the_best_by_brute_force(veteran):
    y, karno, cells = ("Surv(time, status)", veteran), veteran["karno"], veteran["celltype"]
    cuts = [cut for cut in np.unique(karno) if 10 <= (karno <= cut).sum() <= len(karno) - 10]
    best = max(cuts, key=lambda cut: statistic(y, karno <= cut))
    assert ((ss.survtree(f"{y[0]} ~ karno", veteran, max_depth=1).leaf() == 1) == (karno <= best)).all()
    groups = [group for k in (1, 2) for group in itertools.combinations(cells.unique(), k)]
    best = max(groups, key=lambda group: statistic(y, cells.isin(group)))
    assert (ss.survtree(f"{y[0]} ~ celltype", veteran, max_depth=1).leaf() == 1).eq(cells.isin(best)).nunique() == 1


@pytest.mark.parametrize("kind", ["right", "entry"])
@pytest.mark.parametrize("competing", [False, True])
def test_leaves_are_survfits_curves(kind, competing):
    formula, d = simulate(400, kind)
    d["w"], times = np.random.default_rng(0).uniform(0.5, 2, len(d)), np.linspace(0, 60, 31)
    if competing:
        d["event"] = pd.Categorical.from_codes(d["event"] * (1 + (d["noise"] > 0)), ["censored", "x", "y"])
    tree = ss.survtree(formula, d, min_leaf=40, weights="w")
    d["leaf"] = tree.leaf().astype(int)
    want = ss.survfit(formula.split("~")[0] + "~ leaf", d, weights="w").curves(d)
    assert tree.n_leaves > 3 and d["leaf"].value_counts().min() >= 40
    assert_allclose(tree.curves().survival(times), want.survival(times), atol=1e-12)
    if competing:
        assert_allclose(tree.curves().incidence(times, "y"), want.incidence(times, "y"), atol=1e-12)


@pytest.mark.parametrize("split", ["logrank", "kl"])
def test_cutting_follow_up_into_pieces_or_doubling_rows_changes_no_statistic(split):
    _, d = simulate(300)
    d = d.assign(g=d["a"] > 0, start=0.0)
    pieces = pd.concat([d.assign(time=d["time"] / 3, event=0), d.assign(start=d["time"] / 3)])
    whole, cut = (ss.survtree("Surv(start, time, event) ~ g", rows, split, max_depth=1) for rows in (d, pieces))
    assert_allclose(cut.nodes["statistic"][0], whole.nodes["statistic"][0])
    d["w"] = 1 + (d["b"] > 0)
    weighted = ss.survtree("Surv(time, event) ~ g", d, max_depth=1, weights="w")
    repeated = ss.survtree("Surv(time, event) ~ g", d.loc[d.index.repeat(d["w"])], max_depth=1)
    design_effect = (d["w"] ** 2).sum() / d["w"].sum()
    assert_allclose(weighted.nodes["statistic"][0] * design_effect, repeated.nodes["statistic"][0])


def test_unequal_weights_do_not_inflate_the_statistic():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"time": rng.exponential(size=400), "w": np.tile([1, 1, 1, 10], 100)})
    fits = (
        ss.survtree("Surv(time) ~ g", d.assign(g=rng.random(400) < 0.5), max_depth=1, weights="w") for _ in range(60)
    )
    assert 0.6 < np.mean([fit.nodes["statistic"][0] for fit in fits]) < 1.4  # a chi-square's mean is 1


def test_noiseless_times_give_a_balanced_tree():
    d = pd.DataFrame({"x": np.arange(2000), "time": np.arange(2000) + 1})
    tree = ss.survtree("Surv(time) ~ x", d, max_depth=3)
    assert tree.n_leaves == 8 and tree.concordance.c > 0.9 and tree.nodes["n"].min() > 80


def test_a_useless_factor_of_many_levels_does_not_stunt_the_tree():
    formula, d = simulate(1500)
    d["site"] = pd.Categorical(np.random.default_rng(0).integers(200, size=len(d)))
    plain, tree = ss.survtree(formula, d), ss.survtree(formula + " + site", d)
    assert tree.importance["site"] < 0.05 and tree.n_leaves > 0.6 * plain.n_leaves


@pytest.mark.parametrize("split", ["logrank", "kl"])
def test_cross_validation_finds_the_true_tree_and_nothing_in_noise(split):
    rng = np.random.default_rng(1)
    d = pd.DataFrame({"a": rng.random(1500), "g": rng.choice(list("pqrs"), 1500), "id": rng.integers(0, 200, 1500)})
    rate = np.where(d["a"] > 0.5, 6, np.where(d["g"].isin(["p", "s"]), 1, 0.3))
    d = d.assign(time=rng.exponential(1 / rate), noise=rng.exponential(size=1500))
    tree = ss.survtree("Surv(time) ~ a + g + factor(id)", d, split)
    assert tree.n_leaves == 3 and {"g in {p, s}", "g in {q, r}"} < set(tree.nodes["condition"])
    assert tree.importance["factor(id)"] == 0 and tree.cv.loc[tree.penalty].min() < tree.cv.loc[np.inf].min()
    assert ss.survtree("Surv(noise) ~ a + g + factor(id)", d, split).n_leaves == 1


def test_pruning_keeps_the_best_subtree():
    formula, d = simulate(600)
    nodes = ss.survtree(formula, d, min_leaf=15).nodes

    def worth(node, penalty):
        below = [worth(child, penalty) for child in nodes.index[nodes["parent"] == node]]
        return max(nodes["statistic"][node] - penalty + sum(below), 0) if below else 0

    for penalty in (2, 6, 20):
        pruned = ss.survtree(formula, d, min_leaf=15, penalty=penalty).nodes
        assert_allclose((pruned["statistic"] - penalty).sum(), worth(0, penalty))


@pytest.mark.parametrize("options", [{"split": "kl"}, {"crossing": 1}])
def test_curves_that_cross_are_told_apart(options):
    tree = ss.survtree("Surv(time, event) ~ site + slot", auctions(3000), max_depth=1, **options)
    assert set(tree.nodes["condition"][1:]) == {"slot in {a, c, e}", "slot in {b, d, f}"}


@pytest.mark.parametrize("fitter, options", [(ss.survtree, {}), (ss.survforest, {"n_trees": 50, "min_leaf": 200})])
def test_prices_and_the_chance_of_winning(fitter, options):
    d, new = auctions(4000), pd.DataFrame({"slot": ["a", "b"], "site": "u"})
    fit = fitter("Surv(time, event) ~ site + slot", d, "kl", max_time=60, **options)
    prices = fit.price_distribution(new)
    assert list(prices.index) == list(PRICES) and (prices.loc[1:] > 0).all(axis=None)
    assert_allclose(prices.sum(), 1)
    assert_allclose(prices.loc[45:59, 0], prices.loc[60, 0], rtol=1e-5)  # above every bid, it is spread evenly
    assert_allclose(fit.win_probability(new, 18), prices.loc[:17].sum())
    assert_allclose(fit.win_probability(new, [18, 11]), [3 / 11, 10 / 39], atol=0.06)
    blind = fitter("Surv(time, event) ~ site + slot", d[d["event"]], "kl", max_time=60, **options)
    test = auctions(2000, seed=1)
    honest, biased = (ss.anlp(ss.Surv(test["price"]), model.curves(test), PRICES) for model in (fit, blind))
    assert honest < biased and honest < (np.log(11) + np.log(39)) / 2 + 0.15


def test_smoothing_moves_from_kaplan_meier_to_the_parents_shape():
    d, formula = auctions(2000), "Surv(time, event) ~ slot"
    none, slight, heavy = (
        ss.survtree(formula, d, "kl", max_depth=1, smoothing=s).leaf_curves().survival(PRICES[:30])
        for s in (0, 1e-6, 1e7)
    )
    assert_allclose(slight, none, atol=1e-5)
    assert np.ptp(np.sign(np.diff(none, axis=0)[0, 1:])) == 2 and np.ptp(np.sign(np.diff(heavy, axis=0)[0, 1:])) == 0


def test_missing_values_and_new_levels():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.random(600), "g": rng.choice(list("aab"), 600)})
    d["x"] = d["x"].mask(rng.random(600) < 0.3)
    d["time"] = rng.exponential(np.where(d["x"] > 0.5, 10, 1) * np.where(d["g"] == "a", 1, 3))
    new = pd.DataFrame({"x": [np.nan, 0.1, 0.1, 0.9], "g": ["a", "a", "new", "a"]})
    tree = ss.survtree("Surv(time) ~ x + g", d, max_depth=2, keep_missing=True)
    assert tree.n == 600 and tree.nodes["condition"][1].endswith("or NA")
    with pytest.warns(ss.UnseenValueWarning, match="^1 of 4 rows.*'new'"):
        assert list(tree.leaf(new) == tree.leaf(new)[1]) == [True, True, True, False]
    plain = ss.survtree("Surv(time) ~ x + g", d, max_depth=2)
    with pytest.warns(ss.UnseenValueWarning, match="^2 of 4 rows.*'new'"):
        assert plain.leaf(new).equals(plain.leaf(new.assign(g="a").fillna(d["x"].median())))


def test_conditions_use_the_datas_own_terms():
    k = np.tile(np.arange(4), 50)
    d = pd.DataFrame({"time": np.where(k > 1, 9, 1) + np.arange(200) / 200, "sick": k > 1})
    d["stage"] = pd.Categorical.from_codes(k, ["I", "II", "III", "IV"], ordered=True)
    d["day"], d["x"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(2 * k, "D"), np.where(k > 1, np.nan, k)
    d["big"] = 1e9 + k
    wanted = {"sick": "sick is FALSE", "stage": "stage <= II", "day": "day <= 2020-01-04", "big": "big <= 1000000001.5"}
    for name, text in wanted.items():
        assert ss.survtree(f"Surv(time) ~ {name}", d, max_depth=1).nodes["condition"][1] == text
    tree = ss.survtree("Surv(time) ~ x + one", d.assign(one=1), max_depth=1, keep_missing=True)
    assert list(tree.nodes["condition"][1:]) == ["x is known", "x is NA"]


def test_printing_and_plotting():
    formula, d = simulate(1500)
    tree = ss.survtree(formula.replace("a +", "`$a$<` +"), d.rename(columns={"a": "$a$<"}), min_leaf=10)
    assert "| 1) $a$< <=" in str(tree) and ".nodes has all" in str(tree) and "<`" not in tree.summary().as_html()
    ax = tree.plot()
    assert len(ax.child_axes) == 12 and sum(len(panel.lines) for panel in ax.child_axes) == tree.n_leaves
    assert not any(text.get_parse_math() for text in ax.texts)
    assert len(tree.plot(max_depth=1).child_axes) == 2
    with pytest.raises(ss.InputError, match="panels"):
        tree.plot(max_depth=50)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 3), st.sampled_from("abc")), max_size=25),
    st.sampled_from(["logrank", "kl"]),
    st.sampled_from([None, 1, 3]),
)
def test_any_small_data_give_proper_curves(rows, split, min_leaf):
    d = pd.DataFrame([(0, True, 0, "a"), *rows], columns=["time", "event", "x", "g"])
    for fitter, options in ((ss.survtree, {}), (ss.survforest, {"n_trees": 5})):
        fit = fitter("Surv(time, event) ~ x + g", d, split, min_leaf=min_leaf, **options)
        survival = fit.curves().survival(np.arange(-1, 7))
        assert (survival[:, 0] == 1).all() and (np.diff(survival) <= 0).all() and (survival >= 0).all()
        assert np.isfinite(fit.predict(type="risk")).all() and fit.summary().facts
