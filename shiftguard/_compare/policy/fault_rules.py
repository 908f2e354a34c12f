"""Hold the checks' marks against their limits, and give each fault one reason."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import get_close_matches

from shiftguard._checks import CHECKS
from shiftguard._compare.policy.freshness import stale
from shiftguard._compare.policy.limits import Limits
from shiftguard._compare.policy.notices import graded
from shiftguard._core.phrases import percent, quoted, sentence
from shiftguard._core.results.faults import Mark
from shiftguard._core.results.features import ColumnChange
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._core.sql import rule_of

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


def fault_reasons(policy: Limits, findings: Findings) -> list[Reason]:
    """The faults that block, and the notices, whose action is `pass`.

    A column is blamed once, by the first check that it fails.
    """
    limits = policy.in_force(findings)
    problems = [each for each in findings.problems if each.code != "too_few_rows"]
    found = [graded(policy, findings, each) for each in (*stale(limits, findings), *problems)]
    for mark in failed_marks(policy, findings, Action.BLOCK):
        is_users = is_users_limit(policy, mark)
        reason = graded(
            policy,
            findings,
            as_reason(limits, mark),
            is_harmless=mark.is_harmless and not is_users,
            is_certain=mark.is_certain or is_users,
        )
        if not _is_explained(reason, found, CHECKS[mark.measure].is_indirect and not is_users):
            found.append(reason)
            if not mark.column and reason.action == Action.BLOCK:
                break  # A fault of the rows themselves shows in every column.
    past_limits = _past_column_limits(limits, findings)
    return found + [graded(policy, findings, each) for each in past_limits]


def _is_explained(reason: Reason, earlier: list[Reason], is_indirect: bool) -> bool:
    """Whether an earlier finding accounts for this one.

    Any fault leaves indirect signs, such as a lost relation. A notice, though, must never hide
    what would block, unless that is an indirect sign in its own column.
    """
    for each in earlier:
        is_blocked = each.action == Action.BLOCK
        # The label is the partner of a leak, and not its culprit.
        blamed = each.columns[:1] if each.code == "label_leak" else each.columns
        is_same_column = not set(blamed).isdisjoint(reason.columns)
        if is_same_column and (is_blocked or is_indirect or reason.action == Action.PASS):
            return True
        if is_blocked and is_indirect:
            return True
    return False


def failed_marks(policy: Limits, findings: Findings, action: Action) -> list[Mark]:
    """Those that are past their limits, in the order in which the checks explain each other."""
    limits = policy.in_force(findings)
    marks = [mark for mark in findings.marks if _fails(policy, limits, findings, mark)]
    codes = [code for code, check in CHECKS.items() if check.action == action]
    return [mark for code in codes for mark in marks if mark.measure == code]


def as_reason(limits: Limits, mark: Mark) -> Reason:
    check, message = CHECKS[mark.measure], mark.description
    limit = _limit(limits, mark)
    if limit is not None and mark.value <= limit:
        limit = None  # The check found it by itself.
    if check.action != Action.BLOCK:
        message = f"The data shifted in {quoted(mark.column)}: {message}"
    elif not check.is_of_batch:
        is_plain = mark.is_fault and not mark.is_harmless and not check.is_indirect
        lead = "looks broken" if is_plain or mark.is_certain else "changed"
        message = f"{quoted(mark.column)} {lead}: {message}"
    if mark.measure == "null_rise" and limit is not None:
        message += f"; the limit is a rise of {percent(limit)}"
    return Reason(
        mark.measure,
        sentence(message),
        observed=mark.value,
        limit=limit,
        action=check.action,
        columns=tuple(filter(None, (mark.column, mark.partner))),
        rule=rule_of([mark.rows]) if mark.rows else None,
        evidence=mark.evidence,
        values=mark.values,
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


def is_users_limit(policy: Limits, mark: Mark) -> bool:
    general = {"null_rise": "max_null_rise", "new_values": "max_unsupported"}.get(mark.measure)
    return general in policy.chosen or mark.measure in policy.column_limits.get(mark.column, {})


def _fails(policy: Limits, limits: Limits, findings: Findings, mark: Mark) -> bool:
    limit = _limit(limits, mark)
    has_past = findings.has_past
    is_past_limit = limit is not None and mark.value > limit and mark.p_value < limits.alpha
    if is_users_limit(policy, mark):
        # With no limit of its own, it is `new_values`, whose rows are unsupported.
        return is_past_limit or (
            limit is None and mark.is_fault and mark.value > limits.max_unsupported
        )
    is_waived = mark.column in limits.may_be_constant and mark.measure in GUESSES and not has_past
    return is_past_limit or (mark.is_fault and not is_waived)


def _past_column_limits(limits: Limits, findings: Findings) -> Iterator[Reason]:
    for column in findings.shift.columns if findings.shift else ():
        for measure, limit in limits.column_limits.get(column.name, {}).items():
            is_clear = column.p_value < limits.alpha or measure in _UNTESTED_MEASURES
            observed = getattr(column, measure) if measure in _MEASURE_WORDS else 0
            if is_clear and observed > limit:
                message = (
                    f"{quoted(column.name)} is past its limit: {_MEASURE_WORDS[measure]} is "
                    f"{observed:.2f}, and the limit {limit:.2f}{aside(column)}."
                )
                yield Reason("column_limit", message, observed, limit, columns=(column.name,))
