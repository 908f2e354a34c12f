"""The steps of a comparison, in their order. Every input takes this one way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from shiftguard._core.options import Options
from shiftguard._core.results.findings import Findings
from shiftguard._core.threads import map_threads, one_blas_thread, thread_count
from shiftguard._faults.limits import caution_at
from shiftguard._pipeline.cautions import cautions
from shiftguard._pipeline.census import reference_digest, take_census
from shiftguard._pipeline.flag import flag_rows
from shiftguard._pipeline.labels import LABEL_RESULTS, check_labels, study_labels, with_labels
from shiftguard._pipeline.marks import find_marks
from shiftguard._pipeline.past import Timing, look_back
from shiftguard._pipeline.read import Inputs, read
from shiftguard._pipeline.segments import check_segments, judge_segments
from shiftguard._pipeline.weigh import weigh_rows
from shiftguard._shift.design import Design
from shiftguard._shift.domain import Domain
from shiftguard._shift.profiles import make_profiles
from shiftguard._shift.shift import measure_shift
from shiftguard._shift.words import describe_texts
from shiftguard._support.support import find_holes
from shiftguard._table.prepare import Prepared, prepare
from shiftguard._weights.carried import carried_weights

#: Below this many rows, threads spend longer handing over the interpreter than they save.
_THREADED_ROWS = 30_000


@dataclass(frozen=True, eq=False)
class _Fitted:
    """What all later steps share. `domain` is None where the batches cannot be compared."""

    inputs: Inputs
    timing: Timing | None
    prepared: Prepared
    domain: Domain | None
    #: So far only the sizes, the checks and the problems.
    findings: Findings


def run(reference: Any, incoming: Any, options: Options, alpha: float) -> Findings:
    """Everything that `compare` measures. `alpha` decides the kind of shift."""
    if options.model is not None:
        from shiftguard._pipeline.model import with_model_task

        options = with_model_task(options)
    with one_blas_thread(), read(reference, incoming, options, alpha) as inputs:
        check_segments(inputs)
        fitted = _fit(inputs)
        findings, inputs = _measure(fitted)
        return judge_segments(inputs, findings, partial(_run_segment, inputs, fitted.timing))


def run_step(step: str, reference: Any, incoming: Any, options: Options, alpha: float) -> Findings:
    """Findings that hold just one of `shift`, `support` and `weights`."""
    with one_blas_thread(), read(reference, incoming, options, alpha) as inputs:
        fitted = _fit(inputs)
        inputs, findings = fitted.inputs, fitted.findings
        if (domain := fitted.domain) is None:
            return findings
        if step == "shift":
            shift, _ = describe_texts(domain.design.table, measure_shift(domain), inputs.samples)
            return replace(findings, shift=shift)
        if step == "weights":
            return replace(
                findings, weights=weigh_rows(inputs.reference, domain, inputs.options).weights
            )
        holes = find_holes(domain, inputs.incoming.sample)
        return replace(findings, support=flag_rows(inputs, domain, holes, None)[0])


def _fit(inputs: Inputs, whole: Timing | None = None) -> _Fitted:
    """Encode both samples, and fit the classifier that tells them apart."""
    options = inputs.options
    check_labels(inputs.reference.sample, options)
    timing = look_back(inputs, whole)
    past = timing.past if timing else None
    carried, weight_problems = carried_weights(*inputs.samples, options)
    inputs = replace(inputs, carried=carried, periods=past.period_of_sample if past else None)
    threads = _threads(inputs)
    options.announce("Encoding columns")
    prepared = prepare(
        *inputs.samples,
        options,
        threads,
        stray_cells=inputs.incoming.side.words,
        calendar=past.calendar if past else (),
        may_be_null=past.may_be_null if past else (),
    )
    domain, problems = None, [*prepared.problems, *weight_problems]
    if timing is not None and not problems:
        problems += timing.problems
    if prepared.table is not None and not problems:
        options.announce("Fitting the domain classifier")
        domain = Domain(Design.of(prepared.table), options, threads, weights=carried)
    unrun = () if domain else ("shift", "support", "weights", *LABEL_RESULTS)
    findings = Findings(
        reference_rows=inputs.reference.side.population,
        incoming_rows=inputs.incoming.side.population,
        problems=(*problems, *prepared.faults),
        skipped=dict.fromkeys(unrun, "the batches could not be compared"),
        left_out=prepared.left_out,
        checks=prepared.checks,
        warnings=(*inputs.cautions, *(timing.cautions if timing else ())),
        dates=timing.dates if timing else None,
        lags=timing.lags if timing else (),
        reference_keys=inputs.reference.keys(options),
        incoming_keys=inputs.incoming.keys(options),
    )
    return _Fitted(inputs, timing, prepared, domain, findings)


def _measure(fitted: _Fitted) -> tuple[Findings, Inputs]:
    """The findings, and the inputs with the outputs of the user's `model` as columns."""
    inputs, so_far, options = fitted.inputs, fitted.findings, fitted.inputs.options
    if (domain := fitted.domain) is None:
        return replace(so_far, tables=inputs.tables(reference_digest(inputs))), inputs
    table = domain.design.table
    options.announce("Testing for a shift, and for missing support")
    steps: list[Callable[[], Any]] = [
        partial(measure_shift, domain),
        partial(find_holes, domain, inputs.incoming.sample, caution_at(inputs.alpha)),
    ]
    shift, holes = map_threads(lambda step: step(), steps, _threads(inputs))
    shift, texts = describe_texts(table, shift, inputs.samples)

    scored, model, problems = inputs, None, [*so_far.problems]
    if options.model is not None:
        from shiftguard._pipeline.model import cross_fit

        crossed = cross_fit(inputs.samples, table, options, inputs.periods)
        reference = replace(inputs.reference, sample=crossed.samples[0])
        incoming = replace(inputs.incoming, sample=crossed.samples[1])
        scored = replace(inputs, reference=reference, incoming=incoming, options=crossed.options)
        model = crossed.model
        problems += crossed.problems
    labels = study_labels(
        scored.samples,
        domain,
        scored.options,
        shift=shift,
        holes=holes,
        periods=inputs.periods,
        alpha=inputs.alpha,
    )
    findings = with_labels(replace(so_far, problems=()), labels, shift, inputs.alpha)
    support, incoming_keys = flag_rows(scored, domain, holes, labels)
    options.announce("Weighting the reference")
    unsupported = support.unsupported_fraction.value
    weighed = weigh_rows(
        scored.reference, domain, scored.options, labels, unsupported=unsupported, model=model
    )

    options.announce("Looking for faults")
    census = take_census(inputs, fitted.prepared)
    marks, ordinary = find_marks(
        inputs, fitted.timing, table, shift, labels.learned if labels else {}
    )
    overlap = min(1.0, table.overlap / inputs.reference.share)
    findings = replace(
        findings,
        shift=shift,
        texts=texts,
        support=support,
        weights=weighed.weights,
        marks=marks,
        ordinary=ordinary,
        problems=(*census.problems, *problems, *findings.problems),
        tables=inputs.tables(census.reference_digest, census.incoming_digest),
        batch_fingerprint=census.incoming_digest,
        reference_keys=weighed.keys,
        incoming_keys=incoming_keys,
        overlap=overlap,
        warnings=(
            *cautions(inputs, fitted.prepared, domain, overlap),
            *weighed.cautions,
            *(labels.warnings if labels else ()),
            *so_far.warnings,
        ),
        profiles=make_profiles(table, shift, weighed.on_sample),
    )
    return findings, scored


def _threads(inputs: Inputs) -> int:
    is_large = sum(map(len, inputs.samples)) >= _THREADED_ROWS
    return thread_count(inputs.options.n_jobs) if is_large else 1


def _run_segment(
    whole: Inputs,
    timing: Timing | None,
    reference: pd.DataFrame,
    incoming: pd.DataFrame,
    alpha: float,
) -> Findings:
    """One segment's rows, compared as the whole tables were."""
    given = whole.options
    options = replace(
        given,
        segment=None,
        key=None,
        progress=None,
        group=None if given.group == given.segment else given.group,
        ignore=(*given.ignore, str(given.segment), *filter(None, [given.key])),
    )
    with read(reference, incoming, options, alpha) as inputs:
        return _measure(_fit(inputs, timing))[0]
