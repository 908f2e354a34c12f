"""A comparison gives one result whichever instructions NumPy and BLAS use."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shiftguard as sg
from tests.labels.worlds import batches, with_model

OLD_PROCESSOR = {
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 X86_V3 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Nehalem",
}


def coarse(side):
    """Many rows then have equal features and other labels, so that their order could matter."""
    return side.assign(**{name: np.sign(side[name]) for name in "abcd"})


def calls():
    classes, values = batches("label", rows=600), batches("mixed", "regression", rows=600)
    yield "no target", [side.drop(columns="y") for side in values], {}
    yield "classes", classes, {"target": "y"}
    yield "tied rows", map(coarse, classes), {"target": "y"}
    yield "regression", values, {"target": "y"}
    yield "tied regression", map(coarse, values), {"target": "y"}
    # Rounded, since the processor would otherwise reach the input itself.
    scored = [with_model(side).round(6).assign(shop=side.index // 4) for side in classes]
    model = {"proba": {"yes": "p_yes"}, "ignore": ["call", "guess"], "metric": "roc_auc"}
    unlabelled = [scored[0], scored[1].drop(columns="y")]
    yield "groups and a model", unlabelled, {"target": "y", "group": "shop", **model}


def flat(value, path=""):
    if not isinstance(value, dict):
        return {path: value}
    return {k: v for name, part in value.items() for k, v in flat(part, f"{path}/{name}").items()}


def results():
    found = {}
    for name, sides, options in calls():
        report = sg.compare(*(side.round(6) for side in sides), **options)
        stored = report.to_dict()
        found[name] = {
            "action": report.verdict.action,
            "codes": " ".join(reason.code for reason in report.verdict.reasons),
            "auc": report.shift.auc.value,
            "p_value": report.shift.p_value,
            "effective rows": report.weights.effective_sample_size,
            "shares": {
                str(label): vars(share)
                for label, share in (report.priors.incoming if report.priors else {}).items()
            },
            **{step: stored[step] for step in ("kind", "performance", "concept")},
        }
    return flat(found)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 instructions")
def test_actions_reasons_and_figures_do_not_depend_on_the_processor():
    def run(settings):
        plain = {name: value for name, value in os.environ.items() if name not in OLD_PROCESSOR}
        printed = subprocess.check_output(
            [sys.executable, "-m", "tests.labels.test_processors"],
            env=plain | settings,
            cwd=Path(__file__).parents[2],
        )
        return json.loads(printed)

    expected = {
        name: pytest.approx(value, rel=1e-3, abs=1e-5) if isinstance(value, float) else value
        for name, value in run({}).items()
    }
    assert run(OLD_PROCESSOR) == expected


if __name__ == "__main__":
    json.dump(results(), sys.stdout)
