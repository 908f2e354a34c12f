"""Raw text as a feature: false alarms, new topics, unsupported texts, priors and speed."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binom
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score, precision_recall_curve

import shiftguard as sg
from benchmarks.markdown import met, section, table
from benchmarks.peers import Pair, environment, python_of
from benchmarks.scope import SCOPE
from benchmarks.shifts import generator
from benchmarks.tables import load

#: {table: the column that names a text's topic}.
TOPICS = {"clinc_intents": "domain", "review_sentences": "site"}
ALPHAS = (0.05, 0.01)

METHOD = """
    Every comparison sees one column of text and nothing else. The n-gram lengths and the scores
    were chosen on `clinc_intents`, and the test of words on that and `review_sentences`, with other
    draws than these. Only `exploited_vulnerabilities` is held out.
    """


def run(quick: bool) -> str:
    names = list(TOPICS)
    parts = (*_detection(names, quick), *_unsupported(), *_priors(names, quick), *_speed(quick))
    return section("Raw text", METHOD, *parts)


def _detection(names: list[str], quick: bool) -> tuple[str, str]:
    runs, rows = (10 if quick else 50), []
    for name in names + ["exploited_vulnerabilities"] * SCOPE.held_out:
        unshifted = [_unshifted(name, repeat) for repeat in range(runs)]
        shifted = [_new_topic(name, repeat) for repeat in range(runs * 2 // 3) if name in TOPICS]
        null, found = (_p_values(pairs) for pairs in (unshifted, shifted))
        peer = _aucs(unshifted + shifted) if SCOPE.peers and shifted else None
        for alpha in ALPHAS:
            alarms = int((null < alpha).sum())
            is_valid = binom.sf(alarms - 1, runs, alpha) >= 0.01
            cells = [f"{alarms} of {runs}, {met(is_valid)}", "", ""]
            if shifted:
                power = (found < alpha).mean()
                cells[1] = f"{power:.0%} of {len(found)}, {met(power >= 0.8)}"
            if peer is not None:
                bar = np.sort(peer[:runs])[-1 - max(alarms, int(alpha * runs))]
                rival = (peer[runs:] > bar).mean()
                cells[2] = f"{rival:.0%}, {met(power > rival)}"
            rows.append([f"`{name}`", alpha, *cells])
    note = (
        "**A new topic in 10% of 1,000 texts.** Each domain or site takes its turn as the new one. "
        "The reference has 1,000 texts, or what is left of a small table. Evidently's threshold is "
        "set to give as many false alarms as alpha allows or shiftguard gave, whichever is more. "
        "False alarms count as met unless so many would arise less than once in 100 runs."
    )
    header = ["table", "alpha", "false alarms", "found (target 80%)", "found by Evidently"]
    return note, table(header, rows)


def _unshifted(name: str, repeat: int) -> Pair:
    texts = load(name)[["text"]].sample(frac=1, random_state=generator("no shift", name, repeat))
    size = min(1000, len(texts) // 2)
    return texts[:size], texts[size : 2 * size]


def _new_topic(name: str, repeat: int) -> Pair:
    rows = load(name).sample(frac=1, random_state=generator("new topic", name, repeat))
    topics = sorted(rows[TOPICS[name]].unique())
    is_new = rows[TOPICS[name]] == topics[repeat % len(topics)]
    known, new = rows.loc[~is_new, ["text"]], rows.loc[is_new, ["text"]]
    return known[900:1900], pd.concat([known[:900], new[:100]])


def _p_values(pairs: list[Pair]) -> NDArray[np.float64]:
    return np.array([sg.measure_shift(*pair, n_jobs=1).p_value for pair in pairs])


def _aucs(pairs: list[Pair]) -> NDArray[np.float64]:
    return np.array([answer["auc"] for answer in _ask("evidently", pairs)])


def _unsupported() -> tuple[str, str]:
    rows = load("clinc_intents")
    reference, incoming = (rows[rows["split"] == split] for split in ("train", "test"))
    truth = (incoming["domain"] == "out_of_scope").to_numpy()
    flags = sg.measure_support(reference[["text"]], incoming[["text"]]).unsupported.to_numpy()
    own = f1_score(truth, flags)

    vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), dtype=np.float32)
    known = vectoriser.fit_transform(reference["text"]).T.tocsr()
    asked = vectoriser.transform(incoming["text"])
    nearness = np.concatenate(
        [(asked[at : at + 500] @ known).toarray().max(axis=1) for at in range(0, len(truth), 500)]
    )
    precision, recall, _ = precision_recall_curve(truth, -nearness)
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
    note = (
        f"**Out-of-scope requests.** `clinc_intents`, train against test, where {truth.mean():.1%} "
        "of the requests are out of scope. The baseline is the cosine distance to the nearest "
        "training text, on TF-IDF of character 3- to 5-grams."
    )
    cells = [
        ["shiftguard's flags", f"{own:.2f}, {met(own >= 0.6)}"],
        ["nearest neighbour, at the threshold that the true labels show to be best", f"{best:.2f}"],
    ]
    return note, table(["method", "F1 (target 0.6)"], cells)


def _priors(names: list[str], quick: bool) -> tuple[str, str]:
    targets = {"clinc_intents": "domain", "review_sentences": "sentiment"}
    runs, rows = (3 if quick else 15), []
    for name in names:
        errors = np.array([_prior_errors(name, targets[name], repeat) for repeat in range(runs)])
        own, unchanged = errors.mean(axis=0)
        ratio = f"{own / unchanged:.2f}, {met(own <= unchanged / 3)}"
        rows.append([f"`{name}`", f"`{targets[name]}`", f"{own:.3f}", f"{unchanged:.3f}", ratio])
    note = (
        f"**Priors from the text alone.** {runs} batches of 500 unlabelled texts, with class "
        "shares drawn uniformly, against 1,500 labelled ones. Errors are mean absolute, per class."
    )
    header = ["table", "target", "error", "assuming no change", "ratio (target 0.33)"]
    return note, table(header, rows)


def _prior_errors(name: str, target: str, repeat: int) -> tuple[float, float]:
    rng = generator("text priors", name, repeat)
    rows = load(name)[["text", target]].sample(frac=1, random_state=rng)
    rows = rows[rows[target] != "out_of_scope"]
    reference, classes = rows[:1500], [part for _, part in rows[1500:].groupby(target)]
    counts = rng.multinomial(500, rng.dirichlet(np.ones(len(classes))))
    incoming = pd.concat([part[:count] for part, count in zip(classes, counts, strict=True)])
    priors = sg.compare(reference, incoming[["text"]], target=target, n_jobs=1).priors
    truth = incoming[target].value_counts(normalize=True)
    errors = [
        (priors.incoming[label].value - truth.get(label, 0), share - truth.get(label, 0))
        for label, share in priors.reference.items()
    ]
    return tuple(np.abs(errors).mean(axis=0))


def _speed(quick: bool) -> tuple[str, str]:
    size, rng = (10_000 if quick else 100_000), generator("text speed")
    words = [text.split() for text in load("clinc_intents")["text"]]
    texts = [
        " ".join(words[first][: len(words[first]) // 2 + 1] + words[last][len(words[last]) // 2 :])
        for first, last in rng.integers(len(words), size=(2 * size, 2))
    ]
    frame = pd.DataFrame({"text": texts})
    pairs = [(frame[:500], frame[-500:]), *[(frame[:size], frame[size:])] * 3]
    rows = []
    for tool in ["shiftguard"] + ["evidently"] * SCOPE.peers:
        answers = pd.DataFrame(_ask(tool, pairs)[1:])
        seconds, peak = answers["cpu_seconds"].median(), answers["bytes"].max()
        rows.append([tool, f"{seconds:.1f}", f"{peak / 1e9:.2f}"])
    note = (
        f"**Speed.** {size:,} short texts a side, each joined from halves of two requests so that "
        "few repeat. The median of three runs after a small one. shiftguard's time is for a whole "
        "report, with weights and flags. The target: under 20 s and 1.5 GB, ahead of Evidently."
    )
    return note, table(["tool", "CPU seconds on one thread", "peak GB"], rows)


def _ask(tool: str, pairs: list[Pair]) -> list[dict[str, Any]]:
    python = sys.executable if tool == "shiftguard" else python_of(tool)
    with tempfile.TemporaryDirectory() as folder:
        jobs = [[f"{folder}/{job}-{side}.parquet" for side in (0, 1)] for job in range(len(pairs))]
        for pair, files in zip(pairs, jobs, strict=True):
            for frame, file in zip(pair, files, strict=True):
                frame.astype(object).to_parquet(file, index=False)
        done = subprocess.run(
            [python, "-P", Path(__file__).with_name("text_worker.py"), tool],
            input=json.dumps(jobs).encode(),
            env=environment(threads=1),
            stdout=subprocess.PIPE,
            check=True,
        )
    return json.loads(done.stdout.splitlines()[-1])
