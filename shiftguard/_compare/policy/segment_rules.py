"""Judge each segment by the policy's own rules, at a level that allows for their number."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from shiftguard._compare.policy.limits import Limits
from shiftguard._compare.policy.notices import graded
from shiftguard._core.options import LEAST_ROWS
from shiftguard._core.phrases import counted, quoted
from shiftguard._core.results.evidence import Condition
from shiftguard._core.results.findings import Findings, Segment
from shiftguard._core.results.segments import segment_alpha
from shiftguard._core.results.verdict import Action, Reason, Verdict
from shiftguard._core.sql import rule_of

#: The rules for a whole batch, which are handed in because they call this module.
Decide = Callable[[Limits, Findings], Verdict]

NEXT_STEPS = {
    "segment_gone": "Find out upstream where the segment's rows went, then run the check again.",
}
#: A segment with less than this part of its expected rows is all but gone. A change of mix, which
#: weights can correct, seldom goes so far.
_GONE = 0.2
#: With `time=`, it must also have less than this part of its rows in the leanest past period.
_BELOW_ORDINARY = 0.5
#: The verdict on the whole batch names this many segments; the page and the report have the rest.
_NAMED = 5
#: These say that a segment is small or plain, which is no fault of the batch.
_CANNOT_JUDGE = ("too_few_rows", "too_few_groups", "no_features", "not_checked")


def judged_segments(policy: Limits, findings: Findings, decide: Decide) -> tuple[Segment, ...]:
    """Each segment with its verdict, the worst first."""
    if not findings.by_segment:
        return ()
    count = sum(segment.reference_rows > 0 for segment in findings.by_segment)
    # Nobody trains on a segment's own weights, so they need not be fit for it.
    limits = policy.with_limits(
        alpha=segment_alpha(policy.alpha, count),
        min_rows=0,
        min_effective_rows=0,
        max_residual_auc=1.0,
    )
    judged = (
        replace(segment, verdict=_verdict(limits, segment, decide, policy.min_rows))
        for segment in findings.by_segment
    )
    return tuple(sorted(judged, key=_rank))


def segment_reasons(policy: Limits, findings: Findings, decide: Decide) -> Iterator[Reason]:
    """For each of the worst segments, its worst reason that is not the whole batch's story."""
    if not (segments := judged_segments(policy, findings, decide)):
        return
    verdict = decide(policy, replace(findings, by_segment=()))
    whole = verdict.reasons
    shared = {_subject(reason) for reason in whole if _is_widespread(reason, segments)}
    has_shifted = any(reason.code == "shift" for reason in whole)

    def is_own(segment: Segment, reason: Reason) -> bool:
        if reason.code == "shift" and has_shifted and segment.shift and findings.shift:
            return segment.shift.auc.low > findings.shift.auc.high
        return reason.action != Action.PASS and _subject(reason) not in shared

    own = [(s, [reason for reason in s.verdict.reasons if is_own(s, reason)]) for s in segments]
    failed = [(segment, reasons[0]) for segment, reasons in own if reasons]
    failed.sort(key=lambda pair: -pair[1].action.severity)
    for place, (segment, reason) in enumerate(failed[:_NAMED], 1):
        message = f"Segment {_named(segment)}: {reason.message}"
        if place == _NAMED < len(failed):
            message += f" {counted(len(failed) - _NAMED, 'more segment')} did not pass."
        code = reason.code if reason.code == "segment_gone" else "segment_changed"
        inside = rule_of([(rows_of(segment),)])
        rule = inside and reason.rule and f"{inside} AND ({reason.rule})"
        values = (str(segment.value), *reason.values)  # So that an answer covers no other segment.
        yield replace(reason, code=code, message=message, rule=rule, values=values)
    told = set(map(_subject, (*whole, *verdict.notices)))
    notices = [(s, x) for s in segments for x in s.verdict.notices if _subject(x) not in told]
    for segment, notice in notices[:_NAMED]:
        yield replace(notice, message=f"Segment {_named(segment)}: {notice.message}", rule=None)


def rows_of(segment: Segment) -> Condition:
    if segment.value is None:
        return Condition(segment.column, "null", sql=segment.sql)
    return Condition(segment.column, "in", (segment.value,), segment.sql)


def segment_next_step(policy: Limits, findings: Findings, decide: Decide, reason: Reason) -> str:
    """That of the segment which the reason is about."""
    segments = judged_segments(policy, findings, decide)
    named = (each for each in segments if reason.message.startswith(f"Segment {_named(each)}:"))
    return next(named).verdict.next_step


def _subject(reason: Reason) -> tuple[str, tuple[str, ...]]:
    return reason.code, reason.columns[:1]


def _is_widespread(reason: Reason, segments: tuple[Segment, ...]) -> bool:
    """Whether several segments have this reason, and hold most of the batch between them."""
    rows = [
        segment.incoming_rows
        for segment in segments
        if _subject(reason) in map(_subject, segment.verdict.reasons)
    ]
    return len(rows) > 1 and sum(rows) > sum(each.incoming_rows for each in segments) / 2


def _named(segment: Segment) -> str:
    value = "null" if segment.value is None else quoted(str(segment.value) or '""')
    return f"{quoted(segment.column)} = {value}"


def _verdict(policy: Limits, segment: Segment, decide: Decide, least_rows: float) -> Verdict:
    if gone := _gone(policy, segment):
        gone = graded(policy, segment, gone)
        if gone.action == Action.PASS:
            return replace(_not_judged(segment, least_rows), notices=(gone,))
        return Verdict(Action.BLOCK, (gone,), NEXT_STEPS[gone.code])
    rows = min(segment.reference_rows, segment.incoming_rows)
    verdict = decide(policy, _with_tested_support(policy, segment))
    if any(reason.code in _CANNOT_JUDGE for reason in verdict.reasons):
        return _not_judged(segment, least_rows)
    # A few rows can show a fault, but not that there is none.
    if verdict.action == Action.PASS and rows < least_rows:
        return _not_judged(segment, least_rows)
    return verdict


def _gone(policy: Limits, segment: Segment) -> Reason | None:
    presence, rows = segment.presence, segment.incoming_rows
    limit = _GONE * presence.expected_rows
    if presence.fewest_ordinary_rows is not None:
        limit = min(limit, _BELOW_ORDINARY * presence.fewest_ordinary_rows)
    if rows >= limit or presence.p_value >= policy.alpha:
        return None
    message = (
        f"It has {counted(rows, 'incoming row')}, where its share of the reference would give "
        f"about {presence.expected_rows:,.0f}."
    )
    return Reason("segment_gone", message, rows, limit, columns=(segment.column,))


def _with_tested_support(policy: Limits, segment: Segment) -> Segment:
    """A few rows of a class that a small reference lacks are no hole, unless the rest moved too."""
    if segment.shift is not None and segment.shift.p_value >= policy.alpha:
        return replace(segment, support=None)
    return segment


def _not_judged(segment: Segment, least_rows: float) -> Verdict:
    rows = min(segment.reference_rows, segment.incoming_rows)
    if segment.reference_rows == 0:
        why = "The reference lacks this segment"
    elif rows < max(least_rows, LEAST_ROWS):
        why = f"It has only {counted(rows, 'row')} on one side"
    else:
        why = "It has too few groups, or no column that varies"
    message = f"{why}, so it cannot be judged by itself. Its rows count in the whole batch."
    reason = Reason("not_judged", message, action=Action.PASS)
    return Verdict(Action.PASS, (reason,), "Compare a longer period to have it judged.")


def _rank(segment: Segment) -> tuple[int, bool, float, int]:
    auc = segment.shift.auc.low if segment.shift else 1.0
    return -segment.verdict.action.severity, not segment.is_judged, -auc, -segment.reference_rows
