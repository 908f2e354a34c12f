import numpy as np
import pandas as pd
import pytest

import shiftguard as sg

FORMS = {
    "currency": lambda number: f"${1000 * number:,.2f}",
    "percent": lambda number: f"{10 * number:.0f}%",
    "dash": lambda number: "-" if number < 3.5 else f"{number:.2f}",
}


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_for_rows_reads_the_references_numbers_as_compare_did(form, in_file, tmp_path):
    random = np.random.default_rng(0)
    reference, batch = (
        pd.DataFrame(
            {"amount": map(FORMS[form], random.normal(mean, 1, 600)), "x": random.random(600)}
        )
        for mean in (5, 5.5)
    )
    if in_file:
        reference.to_csv(tmp_path / "a.csv", index=False)
        reference = tmp_path / "a.csv"
    sg.compare(reference, batch).save(tmp_path / "report")
    weights = sg.Report.load(tmp_path / "report").weights
    assert weights.sample_weight.std() > 0.2
    np.testing.assert_allclose(weights.for_rows(reference), weights.sample_weight, rtol=1e-5)


def amounts(seed, write, rows=600):
    sizes = np.random.default_rng(seed).lognormal(11, 1.5, rows)
    return pd.DataFrame(
        {"amount": map(write, sizes), "x": np.random.default_rng(seed + 9).random(rows)}
    )


def shortened(size):
    return f"{size / 1e6:.2f}M" if size >= 1e6 else f"{size / 1e3:.2f}K"


@pytest.mark.parametrize("sign", ["", "$"])
def test_k_and_m_are_part_of_the_number(sign):
    reference = amounts(0, lambda size: sign + shortened(size))
    twin = sg.compare(reference, amounts(1, lambda size: f"{sign}{size / 1e3:.2f}K"))
    assert (twin.verdict.action, twin.checks["amount"]) == ("pass", "as numbers")
    larger = amounts(1, lambda size: sign + shortened(size).replace("M", "B").replace("K", "M"))
    assert sg.compare(reference, larger).verdict.action == "block"


@pytest.mark.parametrize("units", [("{:.1f} kg", "{:.1f} lb"), ("${:,.2f}", "€{:,.2f}")])
def test_another_unit_is_never_dropped(units):
    def mixed(seed, share):
        random = np.random.default_rng(seed)
        return amounts(seed, lambda size: units[int(random.random() < share)].format(size))

    assert sg.compare(mixed(0, 0.1), mixed(1, 0.1)).verdict.action == "pass"
    for before in (0, 0.1):
        (reason, *_) = sg.compare(mixed(0, before), mixed(1, 0.7)).verdict.reasons
        assert (reason.action, reason.columns) == ("block", ("amount",))


MEASURES = {
    "currency code": "USD {:,.2f}".format,
    "decimal comma": lambda size: f"{size:.2f} kg".replace(".", ","),
}


@pytest.mark.parametrize("write", MEASURES.values(), ids=MEASURES)
def test_amounts_that_seldom_repeat_are_not_taken_for_ids(write):
    reference = amounts(0, write)
    twin = sg.compare(reference, amounts(1, write))
    assert twin.verdict.action == "pass"
    assert twin.checks["amount"].startswith("as numbers")
    tripled = sg.compare(reference, amounts(1, lambda size: write(3 * size)))
    assert tripled.verdict.action != "pass"
    assert tripled.shift.columns[0].name == "amount"


def test_other_capitals_before_digits_are_ids():
    sides = (amounts(seed, "INV {:.0f}".format) for seed in (0, 1))
    assert sg.compare(*sides).checks["amount"] == "by its form, as ids"


@pytest.mark.parametrize("units", [("{:.1f} kg", "{:.1f} lb"), ("USD {:.2f}", "JPY {:.0f}")])
def test_a_reason_quotes_the_other_unit(units):
    report = sg.compare(amounts(0, units[0].format), amounts(1, units[1].format))
    reason, unit = report.verdict.reasons[0], units[1].format(1).strip("10. ")
    assert (reason.action, reason.code) == ("block", "changed_form")
    assert unit in reason.message
    assert unit not in report.to_text(values=False)


@pytest.mark.parametrize(
    "labels", [["2K", "4K", "8K"], [f"{n}{x}" for n in range(30) for x in "AB"]]
)
def test_labels_that_end_in_such_letters_stay_labels(labels):
    sides = (amounts(seed, lambda size: labels[int(size) % len(labels)]) for seed in (0, 1))
    assert sg.compare(*sides).checks["amount"] == "as categories"
