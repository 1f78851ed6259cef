"""Which rows are censored, in memory and on Dask."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import survstat as ss
from survstat.formula import model_frame

RANDOM = np.random.default_rng(3)
DATA = pd.DataFrame({"t": RANDOM.exponential(size=90), "x": RANDOM.normal(size=90), "code": np.repeat([1, 0, 2], 30)})
DIED = DATA.code > 0
PLAIN = ss.coxph("Surv(t, code > 0) ~ x", DATA)


@pytest.fixture(params=["memory", "dask"])
def held(request):
    """Puts a frame where the fit will find it. Each of Dask's partitions has only one code."""
    with dask.config.set(scheduler="sync"):
        yield (lambda data: data) if request.param == "memory" else (lambda data: dd.from_pandas(data, 3))


def named(*labels):
    return DATA.assign(s=np.array(labels)[DATA.code])


def ordered_as(labels, order):
    return DATA.assign(s=pd.Categorical(np.array(labels)[DATA.code], order))


def read(status, data):
    return model_frame(f"Surv(t, {status}) ~ 1", data, fitter="any").y


@pytest.mark.parametrize(
    "status, data, censored",
    [
        ("factor(code)", DATA, "0"),
        ("factor(code > 0)", DATA, "FALSE"),
        ("factor(s)", named("None", "Death", "Relapse"), "None"),
        ("s", ordered_as(["censored", "Death", "b"], None), "censored"),
        ("s", ordered_as(["waiting", "moved", "died"], ["waiting", "moved", "died"]), "waiting"),
        ("s, censored = 'Stayed'", named("Stayed", "Left", "Moved"), "Stayed"),
        ("factor(s), censored = 'Stayed'", named("Stayed", "Left", "Left"), "Stayed"),
        ("s, censored = 9", named(9, 0, 1), "9"),
        ("factor(s, levels = c('a', 'b', 'c'))", named("a", "b", "c"), "a"),
        ("relevel(s, 'b')", named("b", "a", "c"), "b"),
        ("factor(code, labels = c('a', 'b', 'c'))", DATA, "a"),
    ],
)
def test_the_censoring_level(held, status, data, censored):
    assert_array_equal(read(status, data).event, DIED)
    fit = ss.mtlr(f"Surv(t, {status}) ~ x", held(data), C1=1, nintervals=3)
    assert fit.nevent == 60 and censored not in fit.causes
    assert f"{censored} means censored" in str(fit).replace("'", "")
    assert_array_equal(fit.design.response(data[::-1]).event, DIED[::-1])


@pytest.mark.parametrize(
    "status, data",
    [
        ("factor(s)", named("Survived", "Dead", "Dead")),
        ("s", ordered_as(["retained", "Churned", "Churned"], None)),
        ("s", ordered_as(["b", "Z", "Z"], None)),
        ("ordered(s)", named("ongoing", "ended", "failed")),
        ("factor(s)", named(1, 2, 10)),
        ("factor(s, labels = c('z', 'y', 'x'))", named(1, 2, 3)),
        ("factor(s)", named("alive", "censored", "dead")),
        ("factor(s)", ordered_as(["b", "a", "a"], ["waiting", "b", "a"])),
        ("s", DATA.assign(s=pd.arrays.ArrowExtensionArray(pa.array(named("b", "z", "a").s).dictionary_encode()))),
    ],
)
def test_sorting_and_chance_decide_nothing(held, status, data):
    with pytest.raises(ss.InputError, match=r"has the levels '.*censored="):
        ss.mtlr(f"Surv(t, {status}) ~ x", held(data))


def test_a_chosen_order_that_a_level_contradicts():
    with pytest.raises(ss.InputError, match=r"censored=.*rename 'alive'"):
        read("s", ordered_as(["alive", "dead", "dead"], ["dead", "alive"]))


@pytest.mark.parametrize("data, censored", [(named("S", "F", "F"), "'S'"), (named(1, 0, 0), "1")])
def test_one_other_value_is_an_ordinary_event(held, data, censored, tmp_path):
    formula = f"Surv(t, s, censored = {censored}) ~ x"
    fit = ss.coxph(formula, held(data))
    assert_allclose(fit.coef, PLAIN.coef, rtol=1e-6)
    fit.save(tmp_path / "fit")
    assert_array_equal(ss.load(tmp_path / "fit").design.response(data).event, DIED)
    split = ss.survsplit(formula, data, [1])
    assert_allclose(ss.coxph(formula.replace("(t", "(tstart, t"), split).coef, PLAIN.coef)


def test_nobody_censored():
    assert ss.Surv([1, 2, 3], [1, 2, 1], censored=0).cause.tolist() == [1, 2, 1]
    assert ss.Surv([1, 2, 3], [1, 2, 1]).event.tolist() == [False, True, False]
    with pytest.raises(ss.InputError, match=r"'Stayd' is not a value.*'Stayed'"):
        ss.Surv([1, 2], ["Stayed", "Left"], censored="Stayd")
    with pytest.warns(ss.DataWarning, match="nobody is censored"):
        ss.Surv([1, 2], ["Stayed", "Left"], censored="alive")


def test_tests_and_outside_responses_name_the_level():
    assert "status 1 means censored" in str(ss.survdiff("Surv(t, s) ~ I(x > 0)", named(1, 2, 2)))
    y = ss.Surv(DATA.t, named("ok", "a", "b").s, censored="ok")
    assert "censored='ok'" in repr(y) and "'ok' means censored" in str(ss.coxph("y ~ x", DATA, env={"y": y}))


@pytest.mark.parametrize("status", ["s", "factor(s, c('going', 'broke'))"])
def test_hints_do_not_guess_the_event(status):
    with pytest.raises(ss.InputError, match="== 'value'"):
        ss.survreg(f"Surv(t, {status}) ~ 1", named("going", "broke", "broke"))


def test_a_status_left_blank_for_the_censored(held):
    for event in (1, 2):
        with pytest.raises(ss.InputError, match=r"missing in 30 of the rows.*fillna"):
            ss.coxph("Surv(t, s) ~ x", held(named(np.nan, event, event)))
    with pytest.warns(ss.DataWarning, match="missing in 30 of the rows"):
        ss.coxph("Surv(t, s == 'a') ~ x", held(named(None, "a", "b")))
    assert ss.coxph("Surv(t, s) ~ x", held(DATA.assign(s=(1.0 * DIED).mask(DATA.index < 3)))).n == 87


@pytest.mark.parametrize("status", ["s", "s != 0", "!(s %in% 0)", "factor(s)"])
def test_the_zero_of_a_sas_transport_file(status):
    assert_array_equal(read(status, named(16.0**-65, 1, 1)).event, DIED)


def test_remarks_on_the_response(held):
    with pytest.warns(ss.DataWarning, match="no events"):
        ss.survfit("Surv(t, code > 5) ~ 1", held(DATA))
    early = DATA.assign(t=DATA.t.mask(DATA.index == 70, -2))
    for fitter in (ss.survfit, ss.coxph):
        with pytest.warns(ss.DataWarning, match=r"t is negative \(-2\) in row 70"):
            fitter("Surv(t, code > 0) ~ I(x > 0)", held(early))
    assert ss.survreg("Surv(t, code > 0) ~ x", held(early), "gaussian").n == 90


def test_one_index_in_two_orders():
    turned = DIED[::-1]
    for call in (
        lambda: ss.Surv(DATA.t, turned),
        lambda: ss.survfit("Surv(t, e) ~ 1", {"t": DATA.t, "e": turned}),
        lambda: ss.survfit("Surv(t, e) ~ 1", DATA, env={"e": turned}),
    ):
        with pytest.raises(ss.InputError, match="in another order"):
            call()


def test_levels_in_the_order_of_the_rows_are_remarked_on():
    outcome = pd.Categorical(np.where(DIED, "Relapsed", "Disease-free"), ["Relapsed", "Disease-free"])
    for status in ("outcome", "factor(outcome)"):
        with pytest.warns(ss.DataWarning, match="order of the rows"):
            ss.coxph(f"Surv(t, {status}) ~ x", DATA.assign(outcome=outcome))


@pytest.mark.parametrize(("slip", "complaint"), [("", "blank text"), (" ", "blank text"), ("Alive ", "spell them")])
def test_a_slip_in_the_status_is_no_cause(held, slip, complaint):
    outcome = np.where(DIED, "dead", np.where(np.arange(90) % 2, "alive", slip))
    with pytest.raises(ss.InputError, match=complaint):
        ss.survfit("Surv(t, outcome, censored='alive') ~ 1", held(DATA.assign(outcome=outcome)))


def test_a_categorical_with_its_censoring_level_named_has_one_kind_of_event(held):
    data = DATA.assign(outcome=pd.Categorical(np.where(DIED, "Dead", "Survived")))
    fit = ss.survreg("Surv(t, outcome, censored='Survived') ~ x", held(data))
    assert_allclose(fit.coef, ss.survreg("Surv(t, code > 0) ~ x", DATA).coef, rtol=1e-6)
    assert "'Survived' means censored" in str(ss.mtlr("Surv(t, outcome, censored='Survived') ~ x", data))


def test_per_row_arguments_take_backticks():
    data = DATA.assign(**{"w t": np.arange(90) % 3 + 1})
    fits = [ss.coxph("Surv(t, code > 0) ~ x", data, weights=name) for name in ("w t", "`w t`")]
    assert_array_equal(fits[0].coef, fits[1].coef)


@pytest.mark.parametrize("decimals", [8, 0])
def test_multistate_rows_on_the_scale_of_age_are_refused(decimals):
    random = np.random.default_rng(0)
    entry = random.uniform(40, 45, 1000).round(decimals)
    first = (entry + 1 + random.exponential(8, 1000)).round(decimals)
    ill = random.random(1000) < 0.6
    rows = pd.DataFrame({"a": entry, "b": first, "to": np.where(ill, "ill", "dead")})
    later = pd.DataFrame({"a": first, "b": (first + 1 + random.exponential(4, 1000)).round(decimals), "to": "dead"})
    assert ss.survfit("Surv(a, b, to, censored=0) ~ 1", rows).n == 1000
    with pytest.raises(ss.InputError, match="go on after an event"):
        ss.survfit("Surv(a, b, to, censored=0) ~ 1", pd.concat([rows, later[ill]]))
