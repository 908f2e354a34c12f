"""Hold the checks' marks against their limits, and give each fault one reason."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import get_close_matches

from shiftguard._core.phrases import percent, quoted, sentence
from shiftguard._core.results.faults import Mark, null_marks
from shiftguard._core.results.features import ColumnChange
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._core.sql import rule_of
from shiftguard._policy.limits import Limits, checks

_MEASURE_WORDS = {
    "distance": "its distance from the reference",
    "outside": "its share of rows outside the reference's range",
    "unseen": "its share of values that the reference never holds",
    "residual": "its error given the other columns, as a multiple of the reference's,",
    "swapped": "its share of rows that fit better if it is swapped with another column",
}
#: These need no significant p-value: a swap of look-alike columns shows in no column's own test.
_UNTESTED_MEASURES = ("unseen", "residual", "swapped")
#: What `may_be_constant` switches off.
GUESSES = ("constancy", "converted", "other_units", "respelt")


def fault_reasons(limits: Limits, findings: Findings) -> list[Reason]:
    """`limits` are those in force. A column is blamed once, by the first check that it fails."""
    marked = {(mark.measure, mark.column) for mark in findings.marks}
    reasons = [
        problem
        for problem in findings.problems
        if problem.code != "too_few_rows"
        and (problem.code, "".join(problem.columns[:1])) not in marked
    ]
    for mark in failed_marks(limits, findings, Action.BLOCK):
        blamed = {name for reason in reasons for name in reason.columns}
        is_explained = bool(blamed & {mark.column, mark.partner})
        # Any fault leaves indirect signs. One that the user put a limit on is reported anyway.
        if checks()[mark.measure].is_indirect and _limit(limits, mark) is None:
            is_explained |= any(reason.action == Action.BLOCK for reason in reasons)
        if not is_explained:
            reasons.append(as_reason(limits, mark))
            if not mark.column:  # A fault of the rows themselves shows in every column.
                break
    return reasons + list(_past_column_limits(limits, findings))


def reported_marks(limits: Limits, findings: Findings) -> list[Mark]:
    """The marks that may become reasons."""
    reasons = {
        (each.code, each.columns[:1], each.observed) for each in fault_reasons(limits, findings)
    }
    faults = [
        x for x in findings.marks if (x.measure, (x.column,) * bool(x.column), x.value) in reasons
    ]
    return faults or failed_marks(limits, findings, Action.REWEIGHT)[:1]


def failed_marks(limits: Limits, findings: Findings, action: Action) -> list[Mark]:
    marks = [mark for mark in _marks(findings) if _fails(limits, findings, mark)]
    order = list(checks()) if marks else []
    marks = [x for x in marks if x.measure in order and checks()[x.measure].action == action]
    return sorted(marks, key=lambda mark: order.index(mark.measure))


def as_reason(limits: Limits, mark: Mark) -> Reason:
    check, limit, message = checks()[mark.measure], _limit(limits, mark), mark.description
    if check.action != Action.BLOCK:
        message = f"The data shifted in {quoted(mark.column)}: {message}"
    elif not check.is_of_batch:
        message = f"{quoted(mark.column)} looks broken: {message}"
    if mark.measure == "null_rise" and limit is not None:
        message += f"; the limit is a rise of {percent(limit)}"
    columns = tuple(filter(None, (mark.column, mark.partner)))
    rule = rule_of([mark.rows]) if mark.rows else None
    return Reason(
        mark.measure,
        sentence(message),
        mark.value,
        limit,
        check.action,
        columns,
        rule,
        mark.evidence,
    )


def unknown_columns(limits: Limits, findings: Findings) -> Iterator[str]:
    """A warning for each column in `column_limits` that neither table has."""
    known = {name.lower(): name for name in findings.checks}
    for name in limits.column_limits:
        if known and name not in findings.checks:
            close = get_close_matches(name.lower(), known, n=1, cutoff=0.4)
            guess = f" Did you mean {quoted(known[close[0]])}?" if close else ""
            yield f"`column_limits` names {quoted(name)}, which is not a column.{guess}"


def aside(column: ColumnChange) -> str:
    return "" if column.kind == "none" else f" ({column.description})"


def _limit(limits: Limits, mark: Mark) -> float | None:
    """The user's, else the learned one, else the default. With None, the check's own word holds."""
    default = limits.max_null_rise if mark.measure == "null_rise" else None
    return limits.column_limits.get(mark.column, {}).get(mark.measure, default)


def _fails(limits: Limits, findings: Findings, mark: Mark) -> bool:
    if (limit := _limit(limits, mark)) is not None:
        return mark.value > limit and mark.p_value < limits.alpha
    if mark.measure == "new_values" and "max_unsupported" in limits.chosen:
        return mark.is_fault and mark.value > limits.max_unsupported  # Its rows are unsupported.
    has_past = findings.ordinary is not None and bool(findings.ordinary.limits)
    is_waived = mark.column in limits.may_be_constant and mark.measure in GUESSES and not has_past
    return mark.is_fault and not is_waived


def _marks(findings: Findings) -> Iterator[Mark]:
    """A report from before every check left marks holds some of them only as columns' figures."""
    yield from findings.marks
    if findings.faulty_rows is None and findings.shift is not None:
        yield from null_marks(findings.shift.columns)
        for column in findings.shift.columns:
            code = "respelt" if column.kind == "respelt" else "other_units"
            is_sure = column.is_exact_conversion or not (
                findings.ordinary and findings.ordinary.limits
            )
            if column.is_likely_fault:
                yield Mark(code, column.name, 1.0, column.description, is_sure)


def _past_column_limits(limits: Limits, findings: Findings) -> Iterator[Reason]:
    for column in findings.shift.columns if findings.shift else ():
        for measure, limit in limits.column_limits.get(column.name, {}).items():
            is_clear = column.p_value < limits.alpha or measure in _UNTESTED_MEASURES
            if (
                measure in _MEASURE_WORDS
                and is_clear
                and (observed := getattr(column, measure)) > limit
            ):
                message = (
                    f"{quoted(column.name)} is past its limit: {_MEASURE_WORDS[measure]} is "
                    f"{observed:.2f}, and the limit {limit:.2f}{aside(column)}."
                )
                yield Reason("column_limit", message, observed, limit, columns=(column.name,))
