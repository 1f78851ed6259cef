"""Multi-state survfit: against plain matrix products and their derivatives, known chains, and awkward data."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from state_histories import FORMULA, RECOVERY, STATES, histories

import survstat as ss

ONE = FORMULA + "1"
TWO = FORMULA + "g"
DATA = histories(120)


def product(data, weights, states, origin, times):
    """Times x states: the probabilities by plain products of matrices, and the areas under them."""
    source = data["from"].map(states.index).to_numpy()
    target = np.array([states.index(to) if to in states else -1 for to in data["to"]])
    start, stop = data["start"].to_numpy(), data["stop"].to_numpy()
    unit = np.eye(len(states))
    p = (weights * ((start < origin) & (origin <= stop))) @ unit[source]
    p, area, before, found = p / p.sum(), 0, origin, []
    for time in times:
        at_risk = (weights * ((start < time) & (time <= stop))) @ unit[source]
        moves = (stop == time) & (target >= 0)
        flows = weights[moves] * p[source[moves]] / at_risk[source[moves]]
        area = area + p * (time - before)
        p = p + flows @ (unit[target[moves]] - unit[source[moves]])
        before = time
        found.append([p, area])
    return np.array(found).transpose(1, 0, 2)


@pytest.mark.parametrize("seed", range(6))
def test_the_variances_are_sums_of_squared_derivatives(seed):
    """With so few subjects, states are often emptied, after which no product can be inverted."""
    rates = np.array([[0, 0.6, 0.03], [0.9, 0.2 * (seed % 2), 0.05], [0, 0, 0]])
    data = histories(20, seed, rates, late=3, ill_at_first=0.3, step=0.5 if seed < 3 else None)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(data))
    family = np.maximum(data["id"].to_numpy() - 1, 0)
    fit = ss.survfit(ONE, data, id="id", istate="from", weights=weights, cluster=family, start_time=2.2, influence=1)
    times = np.unique(data["stop"][data["stop"] > 2.2])
    want = product(data, weights, fit.states, 2.2, times)
    nudged = [product(data, weights * (1 + 1e-30j * (family == k)), fit.states, 2.2, times) for k in np.unique(family)]
    errors = np.sqrt((np.imag(nudged) ** 2).sum(axis=0)) * 1e30
    curves = fit.curves(data[:1])[np.zeros(len(times), dtype=int)]
    for k, state in enumerate(fit.states):
        got = curves[0].occupancy(times, state)[0], curves[0].occupancy_std_err(times, state)[0]
        assert_allclose(got, [want[0, :, k], errors[0, :, k]], atol=1e-7)
        got = curves.time_in_state_interval(times, state)[["estimate", "se"]].T
        assert_allclose(got, [want[1, :, k], errors[1, :, k]], atol=1e-7)
    assert_allclose(curves[0].std_err(times)[0], errors[0, :, fit.states.index("dead")], atol=1e-7)
    assert_allclose(np.sqrt((fit.influence_pstate**2).sum()), fit.to_frame()["std_err"], atol=1e-7)


def test_each_group_is_as_if_fitted_alone_and_pseudo_values_average_to_it():
    data = histories(100, late=3, ill_at_first=0.4)
    options = {"id": "id", "istate": "from", "start_time": 2}
    both = ss.survfit(TWO, data, **options).to_frame()
    alone = ss.survfit(ONE, data[data["g"] == "b"], **options)
    assert_allclose(both.loc[both["strata"] == "g=b", ["pstate", "std_err"]], alone.to_frame()[["pstate", "std_err"]])
    assert_allclose(ss.pseudo(alone, 5).mean(), alone.summary(5).table["pstate"])


def test_the_variance_stays_exact_over_many_transitions():
    """The product forgets where it began, many times over, so that its inverse would overflow."""
    data = histories(300, rates=np.array([[0, 6, 0.01], [6, 0, 0.01], [0, 0, 0]]))
    fit = ss.survfit(ONE, data, id="id", istate="from")
    values = ss.pseudo(fit, [1, 9], state="ill")
    assert_allclose(fit.curves(data[:1]).occupancy_std_err([1, 9], "ill")[0], values.std(ddof=0) / 300**0.5, 1e-9)


def test_it_finds_a_known_chain_and_its_intervals_cover():
    """Each of 200 groups is a study."""
    data = histories(200 * 150).assign(g=lambda d: d["id"] % 200)
    curves = ss.survfit(TWO, data, id="id", istate="from").curves({"g": np.arange(200)})
    generator = RECOVERY - np.diag(RECOVERY.sum(axis=1))
    whole = expm(5 * np.block([[generator, np.eye(3)], [np.zeros((3, 6))]]))[0]
    for state, chance, time in zip(STATES, whole[:3], whole[3:], strict=True):
        assert abs(curves.occupancy(5, state).mean() - chance) < 0.01
        lower, upper = curves.occupancy_bands(5, state)
        assert 0.91 <= ((lower < chance) & (chance < upper)).mean() <= 0.99
        interval = curves.time_in_state_interval(5, state)
        assert 0.91 <= ((interval["lower"] < time) & (time < interval["upper"])).mean() <= 0.99


def test_survival_is_the_chance_of_no_absorbing_state():
    fit = ss.survfit(TWO, DATA, id="id")
    curves = fit.curves({"g": ["a", "b", None]})
    assert (curves.states, curves.causes) == (("(s0)", "dead", "ill", "well"), ("dead",))
    assert_allclose(curves.survival([0, 3, 50]), 1 - curves.occupancy([0, 3, 50], "dead"))
    assert_allclose(curves.incidence_std_err(3, "dead"), curves.std_err(3))
    assert_allclose(curves.rmst(6)[:2], fit.rmst(6)["rmst"])
    assert_allclose(curves.rmst(6), 6 - curves.time_in_state(6, "dead"))
    assert_allclose(curves.quantile(0.3)[:2], fit.quantile(0.3)["time"])
    assert np.isnan(curves.occupancy(3, "ill")[2]).all()
    assert_allclose(sum(curves.time_in_state(6, state) for state in curves.states)[:2], 6)


def test_competing_risks_are_the_simplest_case():
    first = DATA.drop_duplicates("id")
    plain = ss.survfit("Surv(stop, to, censored='none') ~ g", first)
    general = ss.survfit(TWO, first, id="id", istate="from", p0={"well": 1})
    columns = ["time", "n_risk", "n_event", "pstate", "std_err", "cumhaz"]
    assert_allclose(general.to_frame()[columns], plain.to_frame()[columns], atol=1e-12)
    curves = plain.curves({"g": ["a", "b"]})
    assert_allclose(curves.occupancy([2, 4], "ill"), curves.incidence([2, 4], "ill"))
    kaplan_meier = ss.survfit("Surv(stop, to != 'none') ~ g", first, robust=True)
    assert_allclose(plain.rmst_difference(5), kaplan_meier.rmst_difference(5))


def test_a_difference_allows_for_clusters_that_span_groups():
    twins = pd.concat([DATA.assign(g="a"), DATA.assign(g="b", id=DATA["id"] + 1000)])
    fit = ss.survfit(TWO, twins, id="id", cluster=twins["id"] % 1000)
    assert_allclose(fit.rmst_difference(5, state="ill")[["difference", "std_err"]], 0, atol=1e-7)
    assert_allclose(fit.quantile_difference(0.3)[["difference", "std_err"]], 0, atol=1e-6)


def test_data_as_users_save_it():
    want = ss.survfit(TWO, DATA, id="id", istate="from").to_frame()
    split = pd.concat(
        [DATA.assign(stop=(DATA.start + DATA.stop) / 2, to="none"), DATA.assign(start=(DATA.start + DATA.stop) / 2)]
    )
    rounded = DATA.assign(start=DATA["start"] / 3 * 3)
    messy = DATA.convert_dtypes().assign(id="p" + DATA["id"].astype(str)).set_axis(np.zeros(len(DATA)))
    for data in (split, rounded, messy.sample(frac=1, random_state=0)):
        before = data.copy()
        pd.testing.assert_frame_equal(ss.survfit(TWO, data, id="id", istate="from").to_frame(), want, atol=1e-12)
        pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize("options", [{}, {"istate": "from", "entry": True, "time0": True}, {"p0": {"(s0)": 1}}])
def test_saving(tmp_path, options):
    data = histories(60, late=2, ill_at_first=0.3)
    fit = ss.survfit(TWO, data, id="id", **options)
    fit.save(tmp_path / "fit")
    for copy in (ss.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary([1, 4])) == str(fit.summary([1, 4]))
        pd.testing.assert_frame_equal(copy.to_frame(), fit.to_frame())
        assert_allclose(copy.curves(data).time_in_state(5, "ill"), fit.curves(data).time_in_state(5, "ill"))


def test_the_numbers_at_risk_in_each_state():
    data = histories(80, late=3, ill_at_first=0.3)
    table = ss.survfit(TWO, data, id="id", istate="from").summary([2, 4.5]).table
    for row in table.itertuples():
        own = data[(data["from"] == row.state) & ("g=" + data["g"] == row.strata)]
        assert row.n_risk == ((own["start"] < row.time) & (row.time <= own["stop"])).sum()


def test_metrics_score_each_subject_s_absorption():
    fit = ss.survfit(TWO, DATA, id="id")
    last = DATA.drop_duplicates("id", keep="last")
    y = ss.Surv(last["stop"], last["to"] == "dead")
    assert_allclose(ss.brier(fit, DATA, times=[3, 6]), ss.brier(y, fit.curves(last), times=[3, 6]))
    assert_allclose(fit.concordance.c, ss.concordance(y, fit.predict(last, "risk")).c)


def changed(column, value):
    """The data with another value in the second row of the first subject that has one."""
    row = DATA["id"].duplicated().argmax()
    return DATA.assign(**{column: DATA[column].mask(DATA.index == row, value)}), DATA["id"][row]


@pytest.mark.parametrize(
    ("column", "value", "fault", "words"),
    [
        ("start", 0, "overlap", "has rows that overlap"),
        ("start", DATA["start"] + 1e-4, "gap", "has a gap"),
        ("from", "dead", "teleport", "makes an impossible transition: it is in 'ill'"),
    ],
)
def test_a_faulty_history_is_refused_by_subject_and_listed_by_survcheck(column, value, fault, words):
    data, subject = changed(column, value)
    with pytest.raises(ss.InputError, match=f"id {subject} {words}"):
        ss.survfit(ONE, data, id="id", istate="from")
    check = ss.survcheck(ONE, data, id="id", istate="from")
    assert check.table[["fault", "id"]].to_numpy().tolist() == [[fault, str(subject)]]
    assert len(getattr(check, fault)) == 1 and f"for id {subject}." in str(check)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ss.survfit(ONE, DATA), "give id="),
        (lambda: ss.survfit(ONE, DATA, cluster="id"), "give id="),
        (lambda: ss.survfit(ONE, DATA, istate="from"), "needs id="),
        (lambda: ss.survdiff(TWO, DATA), "multi-state"),
        (lambda: ss.survfit(ONE, DATA, id="id", p0=[1, 0]), "each of the 4 states"),
        (lambda: ss.survfit(ONE, DATA, id="id", p0={"ill": 0.5}), "add up to 1"),
        (lambda: ss.survfit(ONE, DATA, id="id", p0={"sick": 1}), "state must be one of"),
        (lambda: ss.survfit("Surv(start, stop, to == 'dead') ~ 1", DATA, id="id", istate="from"), "not categorical"),
        (lambda: ss.survfit(ONE, DATA, id="id").curves().time_in_state(-1, "ill"), "not before 0"),
        (lambda: ss.survfit("Surv(stop) ~ 1", DATA, type="fh2", stype=2), "not both"),
        (lambda: ss.survfit("Surv(stop) ~ 1", DATA, influence=True, robust=False), "robust=False"),
        (lambda: ss.survfit(ONE, histories(9, late=1, ill_at_first=0.5), id="id", istate="from", start_time=0), "p0"),
        (lambda: ss.survcheck(ONE, DATA, id=None), "needs id="),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ss.InputError, match=words):
        call()


def test_a_dropped_first_row_still_tells_the_state_of_the_next():
    second = DATA["id"].duplicated().argmax()
    kept = DATA.index != second - 1
    whole = ss.survfit(TWO, DATA, id="id").transitions
    for part in (
        ss.survfit(TWO, DATA.assign(g=DATA["g"].where(kept)), id="id"),
        ss.survfit(TWO, DATA, id="id", subset=kept),
    ):
        lost = whole - part.transitions
        assert lost.min(axis=None) == 0
        assert lost.iloc[0].sum() == lost.to_numpy().sum() == 1


def test_older_spellings_and_extra_rows_of_kaplan_meier():
    data = histories(40, late=2)
    formula = "Surv(start, stop, to == 'dead') ~ g"
    for name, types in {"kaplan-meier": (1, 1), "fleming": (2, 1), "fh2": (2, 2)}.items():
        fit = ss.survfit(formula, data, type=name)
        assert (fit.stype, fit.ctype) == types
    fit = ss.survfit(formula, data, id="id", entry=True, time0=True, influence=True)
    table = fit.to_frame()
    by_group = table.groupby("strata", observed=True)
    assert by_group["time"].first().tolist() == [0, 0] and by_group["n_enter"].sum().tolist() == [20, 20]
    flow = (table["n_enter"] - table["n_event"] - table["n_censor"]).groupby(table["strata"], observed=True).cumsum()
    assert_allclose(flow[:-1], table["n_risk"][1:])
    assert_allclose(np.sqrt((fit.influence_surv**2).sum()), table["std_err"], atol=1e-9)
    assert_allclose(np.sqrt((fit.influence_chaz**2).sum()), table["std_chaz"], atol=1e-9)


def test_plots_show_the_estimates_and_the_counts():
    data = DATA.replace("ill", "$ill_$")
    fit = ss.survfit(ONE, data, id="id", istate="from")
    line = fit.plot(state="well").lines[0]
    assert_allclose(line.get_ydata(), fit.curves(data[:1]).occupancy(line.get_xdata(), "well")[0])
    assert len(fit.curves().plot_occupancy(conf_int=True).lines) == 3
    for ax in (fit.plot_transitions(), ss.survcheck(ONE, data, id="id", istate="from").plot()):
        ax.figure.canvas.draw()
        words = {text.get_text().split("\n")[0] for text in ax.texts}
        assert words >= {*fit.states, *(str(n) for n in fit.transitions.iloc[:, :-1].to_numpy().flat if n)}
