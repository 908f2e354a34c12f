"""A column of prose is a feature: of the test, the weights, the priors and the support."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shiftguard as sg
from shiftguard._table.kinds.text import Text, is_prose
from shiftguard._table.values.cells import read_as_text
from tests.tables import real_table

LATIN = list("abcdefghijklmnopqrstuvwxyz")
CHINESE = [chr(0x4E00 + place) for place in range(400)]


def prose(count, seed, topic=0, letters=LATIN, space=" "):
    """Sentences of made-up words, half of them common and half from the topic's own."""
    size = 5 if space else 2
    common, own = (
        ["".join(word) for word in np.random.default_rng(each).choice(letters, (150, size))]
        for each in (0, topic + 1)
    )
    random, chance = np.random.default_rng(seed), 1 / np.tile(np.arange(2, 152), 2)
    words = random.choice(common + own, (count, 12), p=chance / chance.sum())
    return [space.join(row[: random.integers(6, 13)]) for row in words]


def frame(*parts):
    return pd.DataFrame({"note": [text for part in parts for text in part]})


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (prose(200, 0), True),
        (prose(200, 0, letters=CHINESE, space=""), True),
        (prose(30, 0) + [None] * 900 + [""] * 900, True),
        (prose(30, 0) * 20, False),
        ([" ".join(text.split()[:2]) for text in prose(200, 0)], False),
        ([f"SKU-AB-{number}" for number in range(200)], False),
        ([f"https://example.com/some/long/path/{number}" for number in range(200)], False),
    ],
)
def test_prose_is_told_from_labels_names_and_ids(cells, expected):
    assert is_prose(read_as_text(pd.Series(cells, dtype=object))) is expected


@pytest.mark.slow
@settings(max_examples=25, deadline=None, derandomize=True)
@given(*[st.lists(st.none() | st.text(max_size=20), min_size=1, max_size=12)] * 2)
def test_a_texts_features_are_finite_and_depend_on_no_other_row(reference, incoming):
    sides = [pd.Series(side, dtype=object) for side in (reference, incoming)]
    kind = Text.fit(tuple(map(read_as_text, sides)))
    together = np.array(kind.read(pd.concat(sides)))
    np.testing.assert_array_equal(together[:, len(reference) :], kind.read(sides[1]))
    assert (np.isfinite(together) == pd.concat(sides).notna().to_numpy()).all()


def test_fresh_prose_raises_few_false_alarms():
    p_values = [
        sg.measure_shift(frame(prose(150, 2 * seed)), frame(prose(150, 2 * seed + 1))).p_value
        for seed in range(20)
    ]
    assert np.sum(np.array(p_values) < 0.05) <= 4


def test_the_words_of_one_writer_are_no_shift_when_grouped():
    def by_writers(writers):
        texts = frame(*(prose(8, writer, topic=writer) for writer in writers))
        return texts.assign(writer=np.repeat(writers, 8))

    pairs = [
        (by_writers(range(at, at + 40)), by_writers(range(at + 40, at + 80))) for at in (0, 80, 160)
    ]
    assert np.median([sg.measure_shift(*pair, group="writer").p_value for pair in pairs]) > 0.01


@pytest.mark.parametrize(
    "script", [{}, {"letters": CHINESE, "space": ""}], ids=["latin", "chinese"]
)
def test_a_new_topic_is_flagged_and_its_words_are_named(script):
    new = prose(150, 3, topic=1, **script)
    report = sg.compare(frame(prose(800, 1, **script)), frame(prose(650, 2, **script), new))
    flags = report.support.unsupported.to_numpy()
    assert report.verdict.action == "block"
    assert flags[650:].mean() > 0.7 > 0.1 > flags[:650].mean()
    (change,) = report.texts
    assert change.rose[0].reference == 0 < change.rose[0].incoming
    assert len(set(change.new_texts) & set(new)) >= 4


@pytest.mark.parametrize(
    "broken",
    [lambda text: "", lambda text: "UNKNOWN", str.upper, lambda text: text[::-1]],
    ids=["blank", "placeholder", "capitals", "another language"],
)
def test_broken_prose_blocks_and_names_its_column(broken):
    verdict = sg.compare(frame(prose(400, 1)), frame(map(broken, prose(400, 2)))).verdict
    assert verdict.action == "block"
    assert "note" in verdict.reasons[0].columns


def test_prose_with_fresh_order_numbers_passes():
    def numbered(seed, first):
        return frame(f"{text} order {first + at}" for at, text in enumerate(prose(400, seed)))

    assert sg.compare(numbered(1, 10_000), numbered(2, 70_000)).verdict.action == "pass"


def test_single_words_are_text_when_named():
    reference, incoming = (
        frame(text.split()[0] for text in prose(400, seed, topic=seed)) for seed in (1, 2)
    )
    assert sg.compare(reference, incoming, text=["note"]).texts[0].rose


def test_weights_follow_a_new_mix_of_known_topics_and_survive_a_save(tmp_path):
    reference = frame(prose(500, 1), prose(500, 2, topic=1))
    report = sg.compare(reference, frame(prose(200, 3), prose(800, 4, topic=1)))
    weights = report.weights.sample_weight
    assert report.verdict.action == "reweight"
    assert weights[500:].sum() / weights.sum() == pytest.approx(0.8, abs=0.07)
    report.save(tmp_path)
    loaded = sg.Report.load(tmp_path)
    np.testing.assert_allclose(loaded.weights.for_rows(reference), weights, rtol=1e-4)
    assert loaded.texts == report.texts != ()


def test_priors_come_from_the_text_alone():
    reference = frame(*(prose(200, topic, topic) for topic in range(3)))
    reference["team"] = np.repeat(list("abc"), 200)
    incoming = frame(
        *(prose(count, 9 + topic, topic) for topic, count in enumerate((350, 100, 50)))
    )
    priors = sg.compare(reference, incoming, target="team").priors
    assert [priors.incoming[y].value for y in "abc"] == pytest.approx([0.7, 0.2, 0.1], abs=0.05)


def test_the_order_of_the_rows_changes_nothing():
    reference, incoming = frame(prose(300, 1)), frame(prose(250, 2), prose(50, 3, topic=1))
    first, second = sg.compare(reference, incoming), sg.compare(reference[::-1], incoming[::-1])
    assert (first.shift.p_value, first.texts) == (second.shift.p_value, second.texts)


def test_words_and_texts_are_shown_unless_values_are_hidden(tmp_path):
    report = sg.compare(frame(prose(400, 1)), frame(prose(400, 2, topic=1)))
    quotes = (report.texts[0].rose[0].word, report.texts[0].new_texts[0])
    report.save(tmp_path / "shown")
    report.save(tmp_path / "hidden", values=False)
    page = (tmp_path / "shown" / "report.html").read_text()
    assert all(quote in page for quote in quotes)
    stored = b"".join(file.read_bytes() for file in (tmp_path / "hidden").iterdir())
    assert not any(quote.encode() in stored for quote in quotes)
    assert quotes[1] not in json.dumps(report.to_dict()["texts"])


def test_real_requests_that_are_out_of_scope_are_flagged():
    rows = real_table("clinc_intents")
    reference, incoming = (rows[rows["split"] == split] for split in ("train", "test"))
    flags = sg.measure_support(reference[["text"]], incoming[["text"]]).unsupported
    truth = incoming["domain"] == "out_of_scope"
    assert 2 * (flags & truth).sum() / (flags.sum() + truth.sum()) > 0.6
