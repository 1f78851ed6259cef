"""What printouts and plots say when a model is larger than the manual's."""

import matplotlib.pyplot as plt
import pytest

import survstat as ss

STATES = ss.datasets.load("mgus_states")
Y = "Surv(start, stop, to, censored='censor')"


def test_a_subjects_later_rows_are_not_delayed_entry():
    assert "delayed entry" not in str(ss.survfit(Y + " ~ 1", STATES, id="id"))
    rows = {"id": [1, 1, 2, 2, 3], "t0": [2, 0, 1, 3, 0], "t1": [5, 2, 3, 6, 4], "event": [1, 0, 0, 1, 1]}
    assert ss.survfit("Surv(t0, t1, event) ~ 1", rows, id="id").counts.delayed == 1
    assert ss.survfit("Surv(t0, t1, event) ~ 1", rows).counts.delayed == 3


def test_a_long_fact_is_broken_between_its_clauses():
    clauses = [f"1:{k} is healthy to state number {k} (100)" for k in range(2, 9)]
    text = ss.Summary("A model", {"Transitions": "; ".join(clauses)}).as_text()
    assert all(clause in text for clause in clauses) and max(map(len, text.splitlines())) <= 100


def test_a_wide_table_goes_on_below_itself():
    fit = ss.coxph("Surv(time, status) ~ age + factor(sex)", ss.datasets.load("lung"))
    text = ss.regression_table(*[fit] * 6).as_text()
    assert max(map(len, text.splitlines())) <= 120
    assert text.count("HR (95% CI)") == 6 and text.count("hazard ratio") == 1
    assert text.count("0.60 (0.43, 0.83)") == 6 and text.count("age") == 2


def test_a_plot_of_one_row_among_several_says_which():
    curves = ss.survfit(Y + " ~ sex", STATES, id="id").curves({"sex": ["F", "M"]})
    assert curves.plot_occupancy(index=1).get_title("right") == "Row 1, one of 2"
    assert curves[1].plot_occupancy().get_title("right") == ""
    plt.close("all")


def test_the_titles_of_splines_fit_their_figure():
    fit = ss.coxph("Surv(time, status) ~ s(age) + pspline(karno, df = 3) + trt", ss.datasets.load("veteran"))
    figure = fit.plot().figure
    figure.draw_without_rendering()
    titles = figure.findobj(lambda artist: isinstance(artist, plt.Text) and "non-linear" in artist.get_text())
    assert len(titles) == 2 and all(title.get_window_extent().x1 < figure.bbox.x1 for title in titles)
    plt.close(figure)


def test_errors_say_where_to_look():
    lung = ss.datasets.load("lung")
    fit = ss.coxph("Surv(time, status) ~ age", lung)
    with pytest.raises(AttributeError, match=r"but has .*coefficients"):
        fit.summary().table  # noqa: B018
    with pytest.raises(ss.InputError, match="use compare"):
        ss.evaluate({"Cox": fit}, lung)


def test_expected_curves_are_named_as_observed_ones_are():
    data = {"time": [1, 2, 3, 4], "event": [1, 1, 0, 1], "sex": ["F", "M", "F", "M"]}
    expected = ss.survexp("~ sex", data, ratetable={"rate": [0.1]}, unit="years", times=[1, 3])
    ax = expected.plot(ss.survfit("Surv(time, event) ~ sex", data).plot())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["F", "M", "F, expected", "M, expected"]
    plt.close(ax.figure)
