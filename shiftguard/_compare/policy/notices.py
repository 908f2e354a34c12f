"""Whether a finding blocks, or is a notice: shown to a person, and stopping nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from shiftguard._compare.policy.limits import Limits
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Action, Reason

#: A check has cried wolf after this many separate false alarms.
_EPISODES = 2
#: A finding this many times as large as any of those is news all the same.
_CLEARLY_LARGER = 1.5


def graded(
    policy: Limits,
    findings: Findings,
    reason: Reason,
    *,
    is_harmless: bool = False,
    is_certain: bool = True,
) -> Reason:
    """The reason as it is, if it blocks. As a notice, its action is `pass`."""
    notice = replace(reason, action=Action.PASS)
    if reason.code in policy.severity:
        return reason if policy.severity[reason.code] == "block" else notice
    if is_harmless or reason.action == Action.PASS:
        return notice
    if not is_certain and _has_cried_wolf(reason, findings):
        why = "Findings like this have been false alarms here before."
        said = reason.message.replace("` looks broken: ", "` changed: ", 1)
        return replace(notice, message=f"{said} {why}")
    return reason


def ended_episodes(periods: Sequence[Sequence[Reason]]) -> tuple[Reason, ...]:
    """The largest reason of each run of periods with one finding, but for runs that still go on."""
    ended: list[Reason] = []
    running: dict[object, Reason] = {}
    for reasons in periods:
        now = {(each.code, each.columns[:1]): each for each in reasons if each.observed}
        ended += [each for subject, each in running.items() if subject not in now]
        running = {
            subject: max(each, running.get(subject, each), key=lambda x: x.observed or 0)
            for subject, each in now.items()
        }
    return tuple(ended)


def _has_cried_wolf(reason: Reason, findings: Findings) -> bool:
    episodes = findings.ordinary.episodes if findings.ordinary else ()
    alike = [each for each in episodes if each.code == reason.code]
    columns = {each.columns[:1] for each in alike}
    # One restless column says nothing against the check in the others.
    is_of_another = len(columns) == 1 and reason.columns[:1] not in columns
    if len(alike) < _EPISODES or is_of_another:
        return False
    largest = max(each.observed or 0 for each in alike)
    return (reason.observed or 0) <= _CLEARLY_LARGER * largest
