"""The report that a comparison returns, and every way to store or show it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from shiftguard._core.files import Location
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Action, Verdict
from shiftguard._policy.decide import decide
from shiftguard._policy.policy import Policy
from shiftguard._policy.segment_rules import judged_segments
from shiftguard._report import privacy
from shiftguard._report.data import Override, ReportData
from shiftguard._report.forms.markdown import markdown
from shiftguard._report.forms.page import report_html
from shiftguard._report.forms.plain_text import plain_text
from shiftguard._report.metrics import metrics
from shiftguard._report.signing import signed
from shiftguard._report.store import encoding, storage
from shiftguard._report.wording.summary import summarise


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(ReportData):
    """What a comparison found, and what to do about it. `print(report)` gives a summary."""

    @classmethod
    def from_findings(cls, findings: Findings, policy: Policy) -> Report:
        """Judge findings, or an earlier report, by a policy. An override does not carry over."""
        verdict = policy.decide(findings)
        findings = replace(findings, by_segment=judged_segments(policy, findings, decide))
        if isinstance(findings, Report):
            findings = _with_mask_for(findings, verdict)
            return replace(findings, verdict=verdict, policy=policy, override=None)
        measured = {each.name: getattr(findings, each.name) for each in fields(Findings)}
        return cls(**measured, verdict=verdict, policy=policy)

    def holds(self, fail_on: str = "block") -> bool:
        """Whether the pipeline may go on: the action is milder than `fail_on`, or was allowed."""
        return not self.verdict.action.reaches(fail_on) or self.override is not None

    def allow(self, reason: str, *, by: str | None = None) -> Report:
        """A copy that holds whatever its verdict, with the reason on record beside the verdict.

        `by` defaults to your login, and to nobody under a shared login such as `root`.
        """
        return replace(self, override=Override(*signed(reason, by)))

    def with_metadata(self, **facts: Any) -> Report:
        """A copy that also records these JSON values, such as `run_id`."""
        return replace(self, metadata={**self.metadata, **encoding.plain(facts)})

    def without_values(self) -> Report:
        """A copy that quotes nothing from the data. Column names and statistics stay."""
        return privacy.without_values(self)

    def metrics(self) -> dict[str, float]:
        """The main figures as flat {name: number}, for StatsD, MLflow and the like.

        `severity` is the action, from 0 for `pass` to 3 for `block`. A figure that was not
        measured is left out.
        """
        return metrics(self)

    def to_dict(self, *, full: bool = False) -> dict[str, Any]:
        """Strict JSON with no per-row arrays. Unless `full`, long lists are cut to fit XCom."""
        return encoding.encode(self, full=full)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Report:
        """The report that `to_dict()` describes, without per-row results."""
        return encoding.decode(content, cls)

    def to_text(self, *, values: bool = True) -> str:
        """The summary as plain text, for a log."""
        return plain_text(summarise(self._shown(values)))

    def to_markdown(self, *, values: bool = True) -> str:
        """The summary as Markdown, for a pull request or a chat alert."""
        return markdown(summarise(self._shown(values)))

    def to_html(self, *, values: bool = True) -> str:
        """One self-contained page, with charts."""
        return report_html(self._shown(values))

    def save(
        self, folder: Location, *, values: bool = True, parts: bool = False
    ) -> dict[str, str | None]:
        """Write report.json, report.html, weights.parquet and unsupported.parquet as one set.

        Returns their locations under `report`, `html`, `weights` and `unsupported`: None for
        the file of a step that did not run. Other files in the folder are left alone.

        With `parts=True`, Spark's executors write the per-row results of a Spark frame, as
        folders of Parquet parts. That needs `key=`, and storage that the executors can reach.
        """
        return storage.save(self._shown(values), folder, in_parts=parts)

    @classmethod
    def load(cls, folder: Location, *, rows: bool = True) -> Report:
        """Read a saved folder. With `rows=False`, leave out the per-row results."""
        return storage.load(folder, cls, rows=rows)

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        codes = ", ".join(dict.fromkeys(reason.code for reason in self.verdict.reasons))
        return f"<Report: {self.verdict.action} ({codes})>"

    def _repr_html_(self) -> str:
        return report_html(self, notebook=True)

    def _shown(self, values: bool) -> Report:
        return self if values else self.without_values()


def _with_mask_for(report: Report, verdict: Verdict) -> Report:
    """A new verdict may clear the batch, or find all of it stale. Other masks need the rows."""
    is_stale = any(reason.code in ("stale", "repeated_batch") for reason in verdict.reasons)
    is_cleared = verdict.action != Action.BLOCK and report.quarantine is None
    if report.faulty is None or not (is_stale or is_cleared):
        return report
    from shiftguard._pipeline.faulty import same_flags

    faulty = same_flags(is_stale, report.faulty, report.incoming_rows)
    return replace(report, faulty=faulty, faulty_rows=is_stale * report.incoming_rows)
