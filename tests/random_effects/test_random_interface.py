"""What a user does with random effects: predictions, summaries, plots, files and mistakes."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from contract_models import simulated
from numpy.testing import assert_allclose

import survstat as ss
from survstat.optimize import levels
from survstat.results import archive

FITTERS = ["coxph", "survreg", "propodds", "crr"]
DATA = simulated(400).assign(ward=lambda d: d.family % 12, one="only")
DATA["time"] *= np.exp(np.sin(DATA["ward"]))
NEW = pd.DataFrame({"a": 0.5, "ward": [3, 99, np.nan]})


def fit_of(fitter, terms="a + (1 | ward)", data=DATA, **options):
    return getattr(ss, fitter)(f"Surv(time, {'cause' if fitter == 'crr' else 'event'}) ~ {terms}", data, **options)


@pytest.mark.parametrize("fitter", FITTERS)
def test_a_known_group_has_its_effect_and_a_new_one_none(fitter):
    fit = fit_of(fitter)
    known, new, missing = fit.predict(NEW, "lp")
    assert_allclose(known - new, fit.random_effects["ward"].loc[3])
    assert np.isnan(missing) and np.isnan(fit.curves(NEW).survival([5])[:, 0]).tolist() == [False, False, True]
    assert_allclose(fit.curves().survival([5]), fit.curves(DATA).survival([5]))


def test_given_the_effects_it_is_the_model_with_that_offset():
    fit = fit_of("coxph")
    data = DATA.assign(effect=DATA["ward"].map(fit.random_effects["ward"]))
    plain = fit_of("coxph", "a + offset(effect)", data)
    assert_allclose([fit.coef["a"], fit.loglik], [plain.coef["a"], plain.loglik], rtol=1e-6)
    assert_allclose(fit.residuals("deviance"), plain.residuals("deviance"), atol=1e-5)
    assert_allclose(fit.curves(data).survival([5]), plain.curves(data).survival([5]), atol=1e-6)
    assert_allclose(fit.null_loglik, fit_of("coxph", "a").null_loglik)
    assert_allclose(fit_of("survreg").null_loglik, fit_of("survreg", "a").null_loglik)


@pytest.mark.parametrize("term", ["(1 | ward/site)", "frailty(ward)", "frailty(ward, sparse = FALSE)"])
@pytest.mark.parametrize("fitter", FITTERS)
def test_a_saved_or_copied_fit_is_the_same(fitter, term, tmp_path):
    fit = fit_of(fitter, f"a + {term}")
    fit.save(tmp_path / "fit")
    assert archive.read(tmp_path / "fit")[0]["version"] == 3
    new = NEW.assign(site="east")
    for other in (ss.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert str(other.summary()) == str(fit.summary())
        pd.testing.assert_frame_equal(other.predict(new, "lp", se_fit=True), fit.predict(new, "lp", se_fit=True))
        pd.testing.assert_frame_equal(other.random_table("ward"), fit.random_table("ward"))
        pd.testing.assert_frame_equal(other.confint(), fit.confint())


def test_a_copy_of_a_plain_fit_saves_no_effects(tmp_path):
    fit = fit_of("coxph", "a")
    for other in (copy.deepcopy(fit), pickle.loads(pickle.dumps(fit))):
        other.save(tmp_path / "fit")
        assert "random" not in archive.read(tmp_path / "fit")[0]["fit"]
    assert fit.random_sd.empty and fit.random_effects == {} and fit.integrated_loglik == fit.loglik


@pytest.mark.parametrize(
    "convert",
    [
        lambda ward: ward.astype("Int64"),
        lambda ward: ward.astype(float),
        lambda ward: ward + 2**60,
        lambda ward: ward.map("ward {:02}".format),
        lambda ward: pd.Categorical(ward, range(20)),
        lambda ward: pd.Timestamp("2020-01-01") + pd.to_timedelta(ward, "D"),
    ],
)
def test_groups_of_any_type_and_rows_in_any_order(convert):
    data = DATA.assign(**{"my ward": convert(DATA["ward"])}).sample(frac=1, random_state=0).set_axis([0] * len(DATA))
    fit = fit_of("coxph", "a + (1 | `my ward`)", data)
    assert_allclose(fit.random_effects["my ward"], fit_of("coxph").random_effects["ward"], atol=1e-6)


def test_dot_leaves_the_groups_out_and_factor_changes_nothing():
    fit = fit_of("coxph", ". + (1 | factor(ward))", DATA[["time", "event", "a", "ward"]])
    assert list(fit.coef.index) == ["a"] and np.isfinite(fit.predict(NEW)[1])


@pytest.mark.parametrize("term", ["(1 | family)", "frailty(family, sparse = FALSE)"])
@pytest.mark.parametrize("fitter", FITTERS)
def test_a_summary_has_one_line_for_the_term(fitter, term):
    summary = fit_of(fitter, f"a + {term}").summary()
    assert list(summary.terms.index) == [term] and len(str(summary).splitlines()) < 30
    assert "groups, variance" in summary.as_html()
    if "Wald test" in summary.tests.index:
        assert summary.tests.loc["Wald test", "df"] == 1


def test_plots():
    fit = fit_of("coxph", "(1 | ward) + (1 | row)", DATA.assign(row=np.arange(len(DATA))))
    labels = [label.get_text() for label in fit.plot().get_yticklabels()]
    assert labels == list(map(str, fit.random_effects["ward"].sort_values(ascending=False).index))
    assert fit.plot(term="row").get_ylabel() == "Rank of row"
    with pytest.raises(ss.InputError, match="'ward', 'row'"):
        fit.plot_random()
    with pytest.raises(ss.InputError, match="no random effects"):
        fit_of("coxph", "a").random_table()


def test_the_effect_of_a_covariate_is_drawn_for_the_population():
    fit = fit_of("survreg")
    for variable, data, values, group in (("a", DATA, [0.5], 99), ("a", NEW[:1], [0.5], 3), ("ward", NEW[:2], [3], 3)):
        times, survival = fit.plot_effect(variable, data, values).lines[0].get_data()
        assert_allclose(survival, fit.curves({"a": [0.5], "ward": [group]}).survival(times)[0])


def test_cross_validation_predicts_for_groups_that_it_did_not_see():
    result = ss.cross_validate(ss.coxph, "Surv(time, event) ~ a + (1 | ward)", DATA, groups="ward", nfolds=3)
    assert np.isfinite(result.avg_loss).all()


@pytest.mark.parametrize("fitter", FITTERS)
def test_one_group_is_refused_by_name(fitter):
    with pytest.raises(ss.InputError, match=r"\(1 \| one\) has only one group"):
        fit_of(fitter, "a + (1 | one)")


@pytest.mark.parametrize(
    "terms, options, message",
    [
        ("frailty(ward)", {"subset": DATA["ward"] == 1}, r"frailty\(ward\) has only one group"),
        ("frailty(ward, dist = 't')", {}, "t frailty is not supported"),
        ("frailty.t(ward)", {}, "t frailty is not supported"),
        ("frailty(ward, dist = 'ga')", {}, "distribution must be one of"),
        ("frailty(ward, theta = -1)", {}, "theta is a variance"),
        ("frailty(ward, theta = 1, df = 2)", {}, "not both"),
        ("frailty(ward, df = 11)", {}, "below 11"),
        ("frailty(ward, method = 'reml')", {}, "method must be one of 'em'"),
        ("frailty(ward, method = 'fixed')", {}, "needs theta"),
        ("frailty(ward, method = 'aic', theta = 1)", {}, "does not go with theta"),
        ("frailty(ward, df = 0) + frailty(family, df = 0)", {}, "only one frailty can be chosen by AIC"),
        ("(1 | ward) + frailty(ward)", {}, "the same groups"),
        ("a:frailty(ward)", {}, "interaction"),
        ("log(frailty.gamma(ward))", {}, "a term of its own"),
        ("(a | ward)", {}, "slope"),
        ("(1 | .)", {}, "must name its groups"),
        ("(1 | ward) + strata(ward)", {}, "cannot be estimated"),
        ("(1 | ward) + factor(ward)", {}, "cannot be estimated"),
        ("(1 | ward) + cluster(family)", {}, r"cannot be used with cluster\(\)"),
        ("(1 | ward)", {"robust": True}, "robust=True"),
        ("(1 | ward)", {"ties": "exact"}, "exact"),
        ("a + (1 | ward)", {"firth": True}, "random effect"),
    ],
)
def test_mistakes(terms, options, message):
    with pytest.raises(ss.InputError, match=message):
        fit_of("coxph", terms, **options)


def test_what_has_no_random_effects_says_so():
    fit = fit_of("coxph")
    for refused in (
        lambda: fit.score_test,
        lambda: fit.confint(method="profile"),
        lambda: ss.anova(fit),
        lambda: fit_of("mtlr"),
        lambda: ss.bootstrap_curves(ss.coxph, fit.formula, DATA, newdata=NEW),
        lambda: ss.coxph("Surv(time, cause) ~ a + (1 | ward)", DATA),
    ):
        with pytest.raises(ss.InputError, match="random effect"):
            refused()
    with pytest.raises(ss.InputError, match=r"use \(1 \| ward\)"):
        fit_of("survreg", "frailty(ward)", dist="gaussian")


def test_dask_is_refused():
    data = pytest.importorskip("dask.dataframe").from_pandas(DATA[["time", "event", "a", "ward"]], npartitions=2)
    with pytest.raises(ss.InputError, match="Dask"):
        fit_of("coxph", data=data)


def test_limits(monkeypatch):
    monkeypatch.setattr(levels, "MOST_DENSE_LEVELS", 10)
    with pytest.raises(ss.InputError, match="crossed with the largest may have 10 levels"):
        fit_of("coxph", "(1 | row) + (1 | family) + (1 | b:site)", DATA.assign(row=np.arange(len(DATA)) // 2))
    with pytest.raises(ss.InputError, match="sparse = FALSE"):
        fit_of("coxph", "frailty(ward, sparse = FALSE)")


def test_sampling_weights_get_a_warning():
    with pytest.warns(ss.DataWarning, match="weights count as numbers of rows"):
        assert not fit_of("coxph", weights=DATA["w"] / 2).robust
