"""The steps that measure two tables, in their order. A segment takes them as the whole does."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shiftguard._checks import run_checks
from shiftguard._checks.ordinary import learn_ordinary
from shiftguard._checks.search.evidence import with_evidence
from shiftguard._checks.search.scene import Census, Scene
from shiftguard._checks.search.setting import lay_out
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Action
from shiftguard._core.threads import map_threads, thread_count
from shiftguard._pipeline.cautions import cautions
from shiftguard._pipeline.census import reference_digest, take_census
from shiftguard._pipeline.flag import flag_rows
from shiftguard._pipeline.labels import LABEL_RESULTS, check_labels, study_labels, with_labels
from shiftguard._pipeline.read import Inputs
from shiftguard._pipeline.weigh import weigh_rows
from shiftguard._policy.fault_rules import failed_marks
from shiftguard._policy.limits import Limits
from shiftguard._shift.classifier.design import Design
from shiftguard._shift.classifier.domain import Domain
from shiftguard._shift.explaining.profiles import make_profiles
from shiftguard._shift.explaining.words import describe_texts
from shiftguard._shift.shift import measure_shift
from shiftguard._support.support import find_holes
from shiftguard._table.columns.overlap import overlap_with
from shiftguard._table.columns.prepare import Prepared, prepare
from shiftguard._table.time.timing import Timing, look_back
from shiftguard._weights.carried import carried_weights

#: Below this many rows, threads spend longer handing over the interpreter than they save.
_THREADED_ROWS = 30_000


@dataclass(frozen=True, eq=False)
class Fitted:
    """What all later steps share. `domain` is None where the batches cannot be compared."""

    inputs: Inputs
    timing: Timing
    prepared: Prepared
    domain: Domain | None
    #: So far only the sizes, the checks and the problems.
    findings: Findings


def fit(inputs: Inputs, whole: Timing | None = None) -> Fitted:
    """Encode both samples, and fit the classifier that tells them apart."""
    options, reference, incoming = inputs.options, inputs.reference, inputs.incoming
    check_labels(reference.sample, options)
    timing = look_back((reference.side, incoming.side), inputs.samples, options, whole)
    carried, weight_problems = carried_weights(*inputs.samples, options)
    threads = _threads(inputs)
    options.announce("Encoding columns")
    prepared = prepare(
        *inputs.samples, options, threads, stray_cells=incoming.side.words, timing=timing
    )
    domain, problems = None, [*prepared.problems, *weight_problems] or timing.problems
    if prepared.table is not None and not problems:
        options.announce("Fitting the domain classifier")
        domain = Domain(Design.of(prepared.table), options, threads, weights=carried)
    unrun = () if domain else ("shift", "support", "weights", *LABEL_RESULTS)
    findings = Findings(
        reference_rows=reference.side.population,
        incoming_rows=incoming.side.population,
        problems=() if domain else (*problems, *prepared.faults),
        faulty_rows=0,
        skipped=dict.fromkeys(unrun, "the batches could not be compared"),
        left_out=prepared.left_out,
        checks=prepared.checks,
        warnings=(*inputs.cautions, *timing.cautions),
        dates=timing.dates,
        lags=timing.lags,
        reference_keys=reference.keys(options),
        incoming_keys=incoming.keys(options),
    )
    return Fitted(inputs, timing, prepared, domain, findings)


def measure(fitted: Fitted, policy: Limits, *, is_segment: bool = False) -> tuple[Findings, Inputs]:
    """The findings, and the inputs with the outputs of the user's `model` as columns."""
    inputs, so_far, options = fitted.inputs, fitted.findings, fitted.inputs.options
    if (domain := fitted.domain) is None:
        return replace(so_far, tables=inputs.tables(reference_digest(inputs))), inputs
    table, past, alpha = domain.design.table, fitted.timing.past, policy.alpha
    periods = past.period_of_sample if past else None
    options.announce("Testing for a shift, and for missing support")
    steps: list[Callable[[], Any]] = [
        partial(measure_shift, domain),
        partial(find_holes, domain, inputs.incoming.sample, _tests(policy)),
    ]
    shift, holes = map_threads(lambda step: step(), steps, _threads(inputs))
    shift, texts = describe_texts(table, shift, inputs.samples)

    scored, model, problems = inputs, None, so_far.problems
    if options.model is not None:
        from shiftguard._pipeline.model import cross_fit

        crossed = cross_fit(inputs.samples, table, options, periods)
        reference = replace(inputs.reference, sample=crossed.samples[0])
        incoming = replace(inputs.incoming, sample=crossed.samples[1])
        scored = replace(inputs, reference=reference, incoming=incoming, options=crossed.options)
        model, problems = crossed.model, crossed.problems
    labels = study_labels(
        scored.samples,
        domain,
        scored.options,
        shift=shift,
        holes=holes,
        timing=fitted.timing,
        alpha=alpha,
    )
    findings = with_labels(so_far, labels, shift, alpha)
    support, incoming_keys = flag_rows(
        scored.reference, scored.incoming, scored.options, domain, holes, labels
    )
    options.announce("Weighting the reference")
    weighed = weigh_rows(
        scored.reference,
        domain,
        scored.options,
        labels,
        unsupported=support.unsupported_fraction.value,
        model=model,
        for_training=not is_segment,
    )

    options.announce("Looking for faults")
    counted = take_census(inputs, fitted.prepared)
    overlap = overlap_with(inputs.reference.side, inputs.incoming.sample, table)
    notes = cautions(
        inputs.samples, options, fitted.prepared, domain, overlap=overlap, has_past=bool(past)
    )
    findings = replace(
        findings,
        shift=shift,
        texts=texts,
        support=support,
        weights=weighed.weights,
        problems=(*problems, *findings.problems),
        tables=inputs.tables(counted.reference_digest, counted.incoming_digest),
        batch_fingerprint=counted.incoming_digest,
        reference_keys=weighed.keys,
        incoming_keys=incoming_keys,
        overlap=overlap,
        warnings=(
            *notes,
            *weighed.cautions,
            *(labels.warnings if labels else ()),
            *so_far.warnings,
        ),
        profiles=() if is_segment else make_profiles(table, shift, weighed.on_sample),
    )
    return _checked(
        findings, fitted, counted.census, labels.learned if labels else {}, policy
    ), scored


def _checked(
    findings: Findings, fitted: Fitted, census: Census, learned: Mapping[str, float], policy: Limits
) -> Findings:
    """With the checks' marks, and what the past says is ordinary."""
    inputs, prepared, shift = fitted.inputs, fitted.prepared, findings.shift
    assert prepared.table is not None and shift is not None
    layout = lay_out(
        inputs.samples,
        prepared,
        fitted.timing,
        inputs.options,
        has_continuous_target=inputs.has_continuous_target,
    )
    scene = Scene(
        features=layout.features,
        periods=layout.periods,
        times=layout.times,
        table=prepared.table,
        timing=fitted.timing,
        options=inputs.options,
        changes={column.name: column for column in shift.columns},
        flaws=prepared.faults,
        census=census,
        batch_rows=findings.incoming_rows,
        tests=_tests(policy),
        limited=frozenset(policy.column_limits),
    )
    ordinary = learn_ordinary(scene, shift.auc.value, learned, Limits().to_dict())
    findings = replace(findings, marks=run_checks(scene), ordinary=ordinary)
    reported = [mark for action in Action for mark in failed_marks(policy, findings, action)]
    marks = [
        with_evidence(mark, scene, inputs.samples)
        if mark in reported
        else replace(mark, evidence=None)
        for mark in findings.marks
    ]
    return replace(findings, marks=tuple(marks))


def _tests(policy: Limits) -> float:
    """How many comparisons share one false alarm, going by how far `alpha` is below its default."""
    return max(Limits.alpha / policy.alpha, 1)


def _threads(inputs: Inputs) -> int:
    is_large = sum(map(len, inputs.samples)) >= _THREADED_ROWS
    return thread_count(inputs.options.n_jobs) if is_large else 1
