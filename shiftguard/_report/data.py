"""What a report holds. Renderers and storage take this, and `Report` adds the methods."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeVar

from shiftguard._compare.policy.policy import Policy
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Verdict


@dataclass(frozen=True)
class Override:
    """A person's decision to go on in spite of one report's verdict."""

    reason: str
    #: None where the person is unknown.
    by: str | None
    #: ISO 8601, in UTC.
    time: str

    def __str__(self) -> str:
        by = f" by {self.by}" if self.by else ""
        return f"Allowed{by} at {self.time}: {self.reason}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReportData(Findings):
    """A comparison's findings, with the policy's verdict on them."""

    verdict: Verdict
    policy: Policy
    override: Override | None = None
    #: The caller's own facts about the run, as JSON values.
    metadata: dict[str, Any] = field(default_factory=dict)
    #: False once raw values have been left out.
    has_values: bool = True
    #: {list: how many entries it lacks}, in a report that was read from a summary.
    omitted: dict[str, int] = field(default_factory=dict)


#: For a function that gives back the same class of report that it was given.
AnyReport = TypeVar("AnyReport", bound=ReportData)
AnyFindings = TypeVar("AnyFindings", bound=Findings)
