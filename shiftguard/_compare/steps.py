"""The steps that measure two tables, in their order. A segment takes them as the whole does."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from shiftguard._compare.cautions import cautions
from shiftguard._compare.checking import Encoded, check, shared_tests, with_limits_on_drift
from shiftguard._compare.flag import flag_rows
from shiftguard._compare.labels import LABEL_RESULTS, check_labels, study_labels, with_labels
from shiftguard._compare.policy.limits import Limits
from shiftguard._compare.read import Inputs
from shiftguard._compare.weigh import weigh_rows
from shiftguard._core.results.findings import Findings
from shiftguard._core.threads import map_threads, thread_count
from shiftguard._shift.classifier.design import Design
from shiftguard._shift.classifier.domain import Domain
from shiftguard._shift.explaining.profiles import make_profiles
from shiftguard._shift.explaining.words import describe_texts
from shiftguard._shift.shift import measure_shift
from shiftguard._shift.support.support import find_holes
from shiftguard._shift.weights.carried import carried_weights
from shiftguard._table.columns.overlap import overlap_with
from shiftguard._table.columns.prepare import prepare
from shiftguard._table.time.timing import Timing, look_back

#: Below this many rows, threads spend longer handing over the interpreter than they save.
_THREADED_ROWS = 30_000


def encode(
    inputs: Inputs,
    whole: Timing | None = None,
    *,
    has_table: bool = True,
    may_be_null: bool = False,
) -> Encoded:
    """Date both samples, and read their columns. Only a classifier needs them as one table.

    With `may_be_null`, a column that the batch leaves empty is read like any other.
    """
    options, reference, incoming = inputs.options, inputs.reference, inputs.incoming
    check_labels(reference.sample, options)
    timing = look_back((reference.side, incoming.side), inputs.samples, options, whole)
    if may_be_null and timing.past is not None:
        timing = replace(timing, past=replace(timing.past, may_be_null=list(reference.sample)))
    options.announce("Encoding columns")
    prepared = prepare(
        *inputs.samples,
        options,
        _threads(inputs),
        stray_cells=incoming.side.words,
        timing=timing,
        has_table=has_table,
    )
    _, weight_problems = carried_weights(*inputs.samples, options)
    problems = [*prepared.problems, *weight_problems] or timing.problems
    unrun = ("shift", "support", "weights", *LABEL_RESULTS) if problems else ()
    findings = Findings(
        reference_rows=reference.side.population,
        incoming_rows=incoming.side.population,
        problems=tuple(problems),
        faulty_rows=0,
        skipped=dict.fromkeys(unrun, "the batches could not be compared"),
        left_out=prepared.left_out,
        checks=prepared.checks,
        warnings=(*inputs.cautions, *timing.cautions),
        dates=timing.dates,
        lags=timing.lags,
        tables=inputs.tables(),
        reference_keys=reference.keys(options),
        incoming_keys=incoming.keys(options),
    )
    return Encoded(inputs, timing, prepared, findings)


def fit(encoded: Encoded) -> Domain | None:
    """The classifier that tells both samples apart. None where they cannot be compared."""
    inputs, table = encoded.inputs, encoded.prepared.table
    if table is None or encoded.findings.problems:
        return None
    inputs.options.announce("Fitting the domain classifier")
    carried, _ = carried_weights(*inputs.samples, inputs.options)
    return Domain(Design.of(table), inputs.options, _threads(inputs), weights=carried)


def measure(
    encoded: Encoded, policy: Limits, *, is_segment: bool = False
) -> tuple[Findings, Inputs]:
    """The findings, and the inputs with the outputs of the user's `model` as columns."""
    checked = check(encoded, policy)
    domain = fit(encoded)
    inputs, so_far, options = encoded.inputs, checked.findings, encoded.inputs.options
    if domain is None or checked.scene is None:
        return so_far, inputs
    table, past, alpha = domain.design.table, encoded.timing.past, policy.alpha
    periods = past.period_of_sample if past else None
    options.announce("Testing for a shift, and for missing support")
    steps: list[Callable[[], Any]] = [
        partial(measure_shift, domain, checked.explanations),
        partial(find_holes, domain, inputs.incoming.sample, shared_tests(policy)),
    ]
    shift, holes = map_threads(lambda step: step(), steps, _threads(inputs))
    shift, texts = describe_texts(table, shift, inputs.samples)

    scored, model, problems = inputs, None, so_far.problems
    if options.model is not None:
        from shiftguard._compare.model import cross_fit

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
        timing=encoded.timing,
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

    overlap = overlap_with(inputs.reference.side, inputs.incoming.sample, table)
    notes = cautions(
        inputs.samples, options, encoded.prepared, domain, overlap=overlap, has_past=bool(past)
    )
    findings = replace(
        findings,
        shift=shift,
        texts=texts,
        support=support,
        weights=weighed.weights,
        problems=(*problems, *findings.problems),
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
    return with_limits_on_drift(findings, checked.scene, labels.learned if labels else {}), scored


def _threads(inputs: Inputs) -> int:
    is_large = sum(map(len, inputs.samples)) >= _THREADED_ROWS
    return thread_count(inputs.options.n_jobs) if is_large else 1
