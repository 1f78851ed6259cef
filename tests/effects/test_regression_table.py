"""The table's numbers against contrasts and plain counts, and its text in each format."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from contract_models import simulated
from numpy.testing import assert_allclose

import survstat as ss

Y = "Surv(time, event) ~ "
D = simulated(300)
NASTY = r"<b>50% $x$ | *a_b* & \end{x}"


def rows_of(*fits, **options):
    return ss.regression_table(*fits, **options).table


def estimated(table, variable):
    return table[(table["variable"] == variable) & table["se"].notna()]


def assert_same(rows, contrast, atol=1e-7):
    columns = ["estimate", "se", "ratio", "lower", "upper", "p"]
    assert len(rows) and np.allclose(rows[columns].to_numpy(float), contrast[columns], atol=atol)


@pytest.mark.parametrize("term", ["g", "ordered(g)", "C(g, contr.sum)", "relevel(factor(g), 'r')"])
def test_levels_and_counts_whatever_the_contrasts(term):
    fit = ss.coxph(Y + "a + " + term, D)
    table = rows_of(fit)
    levels = table.dropna(subset="level").set_index("level").sort_index()
    reference = "r" if "relevel" in term else "p"
    assert levels.loc[reference, ["ratio", "note"]].tolist() == [1, "Reference"]
    assert_allclose(levels[["n", "events"]], D.groupby("g")["event"].agg(["size", "sum"]))
    rows = estimated(table, "g")
    assert_same(rows, fit.contrast({"g": rows["level"].tolist()}, {"g": reference}))
    assert table["p"][1] == pytest.approx(fit.wald_test(fit.terms[1]).pvalue)


@pytest.mark.parametrize(
    "term",
    [
        *(
            "ns(a, 3)",
            "bs(a, 4)",
            "poly(a, 2)",
            "poly(a, 2, raw = TRUE)",
            "rcs(a, 4)",
            "nsk(a, 3)",
            "pspline(a)",
            "s(a)",
        ),
        *("a + I(a^2)", "ns(exp(a), 2) + a", "ns(a, knots = 0, Boundary.knots = c(-1, 1))"),
    ],
)
def test_a_curve_has_rows_at_quantiles(term):
    fit = ss.coxph(Y + term, D)
    table = rows_of(fit)
    points = table["level"].dropna().astype(float)
    assert_allclose(points, D.a.quantile([0.1, 0.25, 0.5, 0.75, 0.9]), atol=0.07)
    rows = estimated(table, "a")
    assert_same(rows, fit.contrast({"a": rows["level"].astype(float)}, {"a": points.iloc[2]}))
    assert table["p"][0] == pytest.approx(fit.wald_test().pvalue)


def test_chosen_values():
    fit = ss.coxph(Y + "s(a) + b", D)
    table = rows_of(fit, values={"a": [1, -1, 2], "b": [0, 10]})
    assert_same(estimated(table, "a"), fit.contrast({"a": [-1, 2]}, {"a": 1}))
    assert_allclose(estimated(table, "b")["estimate"], 10 * fit.coef["b"])


def test_an_interaction_has_each_effect_at_each_value_of_the_other():
    fit = ss.coxph(Y + "g * site + a:site + a", D)
    table = rows_of(fit)
    rows = estimated(table, "g")
    assert rows["given"].tolist() == ["site = east"] * 2 + ["site = west"] * 2
    assert_same(rows, fit.contrast({"g": list("qrqr"), "site": ["east", "east", "west", "west"]}, {"g": "p"}))
    assert rows["n"].tolist() == D[D.g != "p"].groupby(["site", "g"]).size().tolist()
    assert_same(estimated(table, "a"), fit.contrast({"a": 1, "site": ["east", "west"]}, {"a": 0}))
    assert table.set_index("variable").loc["g:site", "p"] == pytest.approx(fit.wald_test("g:site").pvalue)
    assert len(estimated(table, "site")) == 9


@pytest.mark.parametrize(
    ("plain", "other"), [("g * a", "g / a"), ("g + a", "g + a - 1"), ("g * site", "g / site"), ("g * site", "g:site")]
)
def test_the_table_does_not_depend_on_how_the_model_is_written(plain, other):
    first, second = (rows_of(ss.survreg(Y + right, D)) for right in (plain, other))
    assert first[["variable", "given", "level"]].equals(second[["variable", "given", "level"]])
    assert_allclose(first[["estimate", "se", "p"]], second[["estimate", "se", "p"]], rtol=1e-3, atol=1e-6)


def test_tt_has_rows_at_times():
    fit = ss.coxph(Y + "a + tt(a) + g", D, tt="x * log(t)")
    table = rows_of(fit, values={"time": [2, 8]}, univariable=True, data=D)
    assert_same(
        estimated(table[table["model"] == "Multivariable"], "a"), fit.contrast({"a": 1}, {"a": 0}, times=[2, 8])
    )
    assert estimated(rows_of(fit), "a")["given"].str.startswith("time = ").sum() == 3


def test_univariable_fits_keep_the_options_and_use_all_their_rows():
    data = D.assign(a=D.a.mask(D.index < 30))
    fit = ss.coxph(Y + "a + g + strata(site)", data, weights="w", ties="breslow")
    table = ss.regression_table(fit, univariable=True, data=data)
    alone = [ss.coxph(f"{Y}{name} + strata(site)", data, weights="w", ties="breslow") for name in "ag"]
    by_hand = ss.regression_table(alone, fit, names=["Univariable", "Multivariable"])
    assert table.table.equals(by_hand.table) and str(table) == str(by_hand)
    assert table.table[table.table["variable"] == "g"].groupby("model")["n"].sum().tolist() == [270, 300]
    assert str(table).count("Events") == 2 and "Stratified by site" in str(table) and "not weighted" in str(table)


def test_events_are_those_of_the_cause_and_subjects_count_once():
    fine_gray = rows_of(ss.crr("Surv(time, cause) ~ a", D, cause="death"))
    assert fine_gray["events"].item() == (D.cause == "death").sum()
    states = ss.datasets.load("mgus_states")
    fit = ss.coxph("Surv(start, stop, factor(to)) ~ age", states, id="id")
    table = rows_of(fit).set_index("model")
    assert table.loc["pcm to death", ["n", "events"]].tolist() == [115, 103]
    assert_allclose(table["estimate"], fit.coef)
    split = ss.survsplit(Y + "g", D, cut=[3, 6], id="id", start="tstart")
    counted = rows_of(ss.coxph("Surv(tstart, time, event) ~ g", split, id="id"))
    assert counted["n"].dropna().tolist() == D.g.value_counts().sort_index().tolist()


@pytest.mark.parametrize(
    ("fit", "heading"),
    [
        (lambda: ss.survreg(Y + "a", D), "TR (90% CI)"),
        (lambda: ss.survreg(Y + "a", D, "gaussian"), "Coefficient (90% CI)"),
        (lambda: ss.crr("Surv(time, cause) ~ a", D), "SHR (90% CI)"),
        (lambda: ss.clogit("event ~ a + strata(b)", D, method="efron"), "OR (90% CI)"),
        (lambda: ss.survreg(Y + "a", D, anc={"scale": "~ a"}), "Not constant"),
    ],
)
def test_the_ratio_has_its_name(fit, heading):
    assert heading in ss.regression_table(fit(), level=0.9).as_text()


def test_a_saved_model_has_no_counts(tmp_path):
    fit = ss.coxph(Y + "g + rcs(a, 3) + b * site", D)
    fit.save(tmp_path / "fit")
    table = ss.regression_table(ss.load(tmp_path / "fit"))
    assert "Events" not in str(table) and table.plot().has_data()
    assert_same(estimated(table.table, "g"), estimated(rows_of(fit), "g"))


def test_words_stay_text_in_every_format(tmp_path):
    docx = pytest.importorskip("docx")
    data = D.assign(g=D.g.replace("q", NASTY + "\x0b"))
    fits = [ss.coxph(Y + right, data) for right in ("g", "g * a")]
    table = ss.regression_table(*fits, labels={"g": NASTY, ("g", "p"): "Placebo", "unused": "x"}, names=[NASTY, "B"])
    assert all(words in table.as_text() for words in (NASTY, "Placebo"))

    html = ElementTree.fromstring(table.as_html())
    assert ["".join(cell.itertext()) for cell in html.iter("th")].count(NASTY) == 6 and not list(html.iter("b"))
    lines = [line for line in table.as_markdown().splitlines() if line.startswith("|")]
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in lines}) == 1 and "<b>" not in table.as_markdown()
    lines = [line for line in table.as_latex().splitlines() if line.endswith(r"\\")][1:]
    assert len({len(re.findall(r"(?<!\\)&", line)) for line in lines}) == 1 and r"\end{x}" not in table.as_latex()

    table.to_docx(tmp_path / "table.docx")
    (grid,) = docx.Document(tmp_path / "table.docx").tables
    cells = [[cell.text for cell in row.cells] for row in grid.rows]
    assert cells[2][0] == NASTY and cells[0][3] == NASTY and len(cells) == len(list(html.iter("tr"))) - 1
    assert not any(label.get_parse_math() for label in table.plot().get_yticklabels())


@pytest.mark.parametrize("levels", [2, 4, 8])
def test_the_forest_plot_shows_the_rows_of_the_table(levels):
    data = D.assign(arm=[f"arm number {k % levels}" for k in range(len(D))])
    fit = ss.coxph(Y + "arm + a", data)
    ax = fit.plot()
    labels = [label.get_text().strip() for label in ax.get_yticklabels()]
    assert labels == ["arm", *sorted(set(data.arm)), "a"]
    assert all(text.get_text() in str(ss.regression_table(fit)) for text in ax.texts if "(" in text.get_text()[:6])
    assert_allclose(ax.lines[1].get_xdata()[2:], np.exp(fit.coef))
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in [*ax.texts, *ax.get_yticklabels()]]
    assert all(box.count_overlaps(boxes) == 1 and ax.figure.bbox.containsx(box.x0) for box in boxes)


def test_a_wide_model_plots_its_largest_effects():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 45))).add_prefix("x")
    ax = ss.coxph(Y + ".", D[["time", "event", "g"]].join(noise)).plot()
    assert len(ax.get_yticklabels()) == 40 and ax.get_yticklabels()[0].get_text() == "g: q"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (lambda fit: [], {}, "needs a fit"),
        (lambda fit: [ss.survfit(Y + "g", D)], {}, "contrast"),
        (lambda fit: [ss.coxph(Y + "1", D)], {}, "no coefficients"),
        (lambda fit: [[fit, fit]], {}, "several fits of one list"),
        (lambda fit: [[fit, ss.survreg(Y + "b", D)]], {}, "same kind of ratio"),
        (lambda fit: [fit], {"univariable": True}, "needs data="),
        (lambda fit: [fit], {"data": D}, "only with univariable"),
        (lambda fit: [fit], {"names": ["A", "B"]}, "names must"),
        (lambda fit: [fit], {"values": {"g": [1]}}, "values names 'g'"),
        (lambda fit: [fit], {"labels": ["Age"]}, "labels must"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.regression_table(*arguments(ss.coxph(Y + "a + g", D)), **options)


def test_a_matched_study_has_univariable_fits():
    fit = ss.clogit("event ~ a + g + strata(b)", D)
    table = rows_of(fit, univariable=True, data=D).set_index(["model", "variable"]).sort_index()
    assert_allclose(table.loc[("Univariable", "a"), "estimate"], ss.clogit("event ~ a + strata(b)", D).coef)


def test_causes_share_their_n():
    text = str(ss.regression_table(ss.coxph("Surv(time, cause) ~ a", D)))
    assert len(re.findall(r"\bN\b", text)) == 1 and text.count("Events") == 2


FEW = D[:60].assign(event=lambda data: data.event * (data.g != "r"))


@pytest.mark.parametrize("right", ["a + g", "a + C(g, contr.sum) + I(2 * a)"])
def test_firth_has_profile_limits_whatever_the_columns(right):
    table = ss.regression_table(ss.coxph(Y + right, FEW, firth=True), level=0.9)
    expected = ss.coxph(Y + "a + g", FEW, firth=True).confint(0.9, method="profile")
    assert_allclose(np.log(estimated(table.table, "g")[["lower", "upper"]]), expected[1:], atol=1e-4)
    assert "from the profile likelihood" in str(table)


def test_firth_has_likelihood_ratio_tests_that_agree_with_its_limits():
    alone = ss.coxph(Y + "g", FEW, firth=True)
    assert_allclose(rows_of(alone)["p"][0], alone.lr_test.pvalue)
    fit = ss.coxph(Y + "a + g", FEW, firth=True)
    p = estimated(rows_of(fit), "g")["p"].iloc[0]
    assert np.abs(fit.confint(1 - p, method="profile").loc["gq"]).min() < 1e-4


def test_the_note_says_which_columns_have_which_limits(tmp_path):
    fit = ss.coxph(Y + "a", FEW, firth=True)
    fit.save(tmp_path / "fit")
    table = ss.regression_table(fit, ss.load(tmp_path / "fit"), ss.coxph(Y + "a", FEW, robust=True))
    note = "from the profile likelihood (Model 1); Wald's (Model 2); Wald's, with robust errors (Model 3)"
    assert note in " ".join(str(table).split())


@pytest.mark.parametrize(
    ("fitter", "left", "options"),
    [
        (ss.coxph, "event", {}),
        (ss.coxph, "event", {"robust": True}),
        (ss.survreg, "event", {"dist": "lognormal", "robust": True}),
        (ss.crr, "cause", {"cause": "relapse"}),
        (ss.coxph, "cause", {}),
    ],
)
def test_a_level_without_events_has_no_ratio_and_no_test(fitter, left, options):
    data = D.assign(event=D.event * (D.g != "p"), cause=D.cause.mask(D.g == "p", "none"))
    with pytest.warns(ss.ConvergenceWarning):
        fit = fitter(f"Surv(time, {left}) ~ a + g", data, **options)
    table = rows_of(fit).set_index("variable")
    assert set(table.loc["g", "note"]) == {"", "Reference", "Not estimable"}
    assert table.loc["g", "p"].isna().all() and (table.loc[["a"], "p"] < 0.05).all()
    assert fit.contrast({"g": "q"}, {"g": "p"})["p"].isna().all()
    if fitter is not ss.crr:  # whose censoring weights come from all the rows
        others = fitter(f"Surv(time, {left}) ~ a + g", data[data.g != "p"], **options)
        assert_same(fit.contrast({"g": "r"}, {"g": "q"}), others.contrast({"g": "r"}, {"g": "q"}), atol=1e-3)


def test_many_transitions_go_one_below_another():
    states = ss.datasets.load("mgus_states")
    fit = ss.coxph("Surv(start, stop, factor(to)) ~ age + sex", states, id="id")
    text = str(ss.regression_table(fit, univariable=True, data=states))
    assert text.count("HR (95% CI)") == 2 and text.count("Events") == 1
    assert re.search(r"^pcm to death\n  age +115 +103 ", text, re.MULTILINE)
