"""Run the checks for faults on two tables. They need no classifier, so they come before it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shiftguard._checks.evidence import with_evidence
from shiftguard._checks.ordinary import limits_on_drift, limits_on_faults, restless_columns
from shiftguard._checks.run import EXPLAINING, Judged, run_checks
from shiftguard._checks.scene import Scene
from shiftguard._checks.setting import lay_out
from shiftguard._checks.signs.nulls import new_column
from shiftguard._compare.census import Counted, take_census
from shiftguard._compare.policy.fault_rules import failed_marks, fault_reasons
from shiftguard._compare.policy.limits import Limits
from shiftguard._compare.policy.notices import ended_episodes
from shiftguard._compare.read import Inputs
from shiftguard._core.results.faults import FEWEST_PERIODS, Mark, Ordinary
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._shift.explaining.changes import Explanation
from shiftguard._table.columns.prepare import Prepared
from shiftguard._table.time.timing import Timing


@dataclass(frozen=True, eq=False)
class Encoded:
    """Both samples, dated and read column by column."""

    inputs: Inputs
    timing: Timing
    prepared: Prepared
    #: So far only the sizes, the checks and the problems.
    findings: Findings


@dataclass(frozen=True, eq=False)
class Checked:
    #: With the marks, and the limits on faults that the past taught.
    findings: Findings
    #: None where a table is empty, or the batch's times cannot be read.
    scene: Scene | None
    explanations: dict[str, Explanation]


def check(encoded: Encoded, policy: Limits) -> Checked:
    inputs, findings, prepared = encoded.inputs, encoded.findings, encoded.prepared
    if not prepared.aligned:
        return Checked(findings, None, {})
    inputs.options.announce("Looking for faults")
    counted = take_census(inputs, prepared)
    scene = scene_of(encoded, policy, counted)
    found = run_checks(scene)

    added = [name for name in inputs.incoming.sample if name in prepared.new_columns]
    marks = (*found[-1].marks, *map(Mark.of_problem, prepared.faults), *map(new_column, added))
    findings = replace(
        findings,
        marks=marks,
        ordinary=_ordinary(scene, found),
        tables=inputs.tables(counted.reference_digest, counted.incoming_digest),
        batch_fingerprint=counted.incoming_digest,
    )
    reported = [mark for action in Action for mark in failed_marks(policy, findings, action)]
    marks = tuple(
        with_evidence(mark, scene, inputs.samples)
        if mark in reported
        else replace(mark, evidence=None)
        for mark in marks
    )
    return Checked(replace(findings, marks=marks), scene, _explanations(found[-1]))


def explain(encoded: Encoded) -> dict[str, Explanation]:
    """Only the checks that explain a whole column by one mistake."""
    return _explanations(run_checks(scene_of(encoded, Limits(), None), EXPLAINING)[-1])


def with_limits_on_drift(
    findings: Findings, scene: Scene, learned: Mapping[str, float]
) -> Findings:
    if not findings.has_past:
        return findings
    assert findings.ordinary is not None and findings.shift is not None
    limits, past = limits_on_drift(scene, findings.shift.auc.value, learned, Limits().to_dict())
    limits |= findings.ordinary.limits
    ordinary = replace(
        findings.ordinary, limits=limits, past=past, seasonal=restless_columns(scene)
    )
    return replace(findings, ordinary=ordinary)


def scene_of(encoded: Encoded, policy: Limits, counted: Counted | None, **more: bool) -> Scene:
    inputs = encoded.inputs
    return lay_out(
        inputs.samples,
        encoded.prepared,
        encoded.timing,
        inputs.options,
        has_continuous_target=counted is not None and inputs.has_continuous_target,
        census=counted and counted.census,
        batch_rows=encoded.findings.incoming_rows,
        tests=shared_tests(policy),
        limited=frozenset(policy.column_limits),
        **more,
    )


def shared_tests(policy: Limits) -> float:
    """How many comparisons share one false alarm, going by how far `alpha` is below its default."""
    return max(Limits.alpha / policy.alpha, 1)


def _ordinary(scene: Scene, found: list[Judged]) -> Ordinary | None:
    periods, episodes = scene.timing.periods, scene.options.episodes
    if periods is None:
        return None
    if scene.past is None:
        return Ordinary(len(periods) if len(periods) < FEWEST_PERIODS else 0, periods.every)
    if episodes is None:
        episodes = ended_episodes([_reasons(each) for each in found[:-1]])
    ordinary = limits_on_faults(scene, found, scene.batch, Limits.max_null_rise)
    bare = (Reason(x.code, "", x.observed, columns=x.columns) for x in episodes)
    return replace(ordinary, episodes=tuple(bare))


def _reasons(period: Judged) -> Sequence[Reason]:
    return fault_reasons(Limits(), Findings(reference_rows=0, incoming_rows=0, marks=period.marks))


def _explanations(batch: Judged) -> dict[str, Explanation]:
    return {
        sign.mark.column: Explanation(
            sign.kind, sign.mark.description, sign.leaning is None and sign.kind != "respelt"
        )
        for sign in batch.signs
        if sign.kind is not None and sign.mark.is_fault
    }
