"""The report that a comparison returns, and every way to store or show it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from shiftguard._compare.policy.decide import decide
from shiftguard._compare.policy.policy import Policy
from shiftguard._compare.policy.segment_rules import judged_segments
from shiftguard._core.files import Location
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Action, Verdict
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
    """What a comparison found, and what to do about it. `print(report)` gives a summary.

    A report never changes: each method that adds to it returns a copy. A step that could not run,
    such as `priors` without a target, is None, and `skipped` says why.

    Examples:
        >>> import pandas as pd, shiftguard as sg
        >>> reference = pd.DataFrame({"price": [1.0, 2.0, 3.0] * 50})
        >>> report = sg.compare(reference, reference.rename(columns={"price": "cost"}))
        >>> print(report.verdict.action)
        block
        >>> report.verdict.reasons[0].code
        'missing_column'
    """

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
        """Whether the pipeline may go on: the action is milder than `fail_on`, or was allowed.

        Examples:
            >>> import pandas as pd, shiftguard as sg
            >>> reference = pd.DataFrame({"price": [1.0, 2.0, 3.0] * 50})
            >>> report = sg.compare(reference, reference.head(5))
            >>> report.verdict.reasons[0].code, report.holds()
            ('too_few_rows', False)
        """
        return not self.verdict.action.reaches(fail_on) or self.override is not None

    def allow(self, reason: str, *, by: str | None = None) -> Report:
        """A copy that holds whatever its verdict, with the reason on record beside the verdict.

        `by` defaults to your login, and to nobody under a shared login such as `root`.

        Examples:
            >>> import pandas as pd, shiftguard as sg
            >>> reference = pd.DataFrame({"price": [1.0, 2.0, 3.0] * 50})
            >>> report = sg.compare(reference, reference.head(5))
            >>> allowed = report.allow("a holiday", by="on-call")
            >>> allowed.holds(), report.holds()
            (True, False)
        """
        return replace(self, override=Override(*signed(reason, by)))

    def with_metadata(self, **facts: Any) -> Report:
        """A copy that also records these JSON values, such as `run_id`.

        Examples:
            >>> import pandas as pd, shiftguard as sg
            >>> reference = pd.DataFrame({"price": [1.0, 2.0, 3.0] * 50})
            >>> report = sg.compare(reference, reference.head(5))
            >>> report.with_metadata(run_id="monday").metadata
            {'run_id': 'monday'}
        """
        return replace(self, metadata={**self.metadata, **encoding.plain(facts)})

    def without_values(self) -> Report:
        """A copy that quotes nothing from the data. Column names and statistics stay.

        Examples:
            >>> import pandas as pd, shiftguard as sg
            >>> reference = pd.DataFrame({"price": [1.0, 2.0, 3.0] * 50})
            >>> report = sg.compare(reference, reference.head(5))
            >>> report.without_values().has_values
            False
        """
        return privacy.without_values(self)

    def metrics(self) -> dict[str, float]:
        """The main figures as flat {name: number}, for StatsD, MLflow and the like.

        `severity` is the action, from 0 for `pass` to 3 for `block`. A figure that was not
        measured is left out.

        Examples:
            >>> import pandas as pd, shiftguard as sg
            >>> reference = pd.DataFrame({"price": [1.0, 2.0, 3.0] * 50})
            >>> report = sg.compare(reference, reference.head(5))
            >>> report.metrics()["severity"], "auc" in report.metrics()
            (3, False)
        """
        return metrics(self)

    def to_dict(self, *, full: bool = False) -> dict[str, Any]:
        """Strict JSON with no per-row arrays. Unless `full`, long lists are cut to fit XCom.

        Examples:
            >>> import pandas as pd, shiftguard as sg
            >>> reference = pd.DataFrame({"price": [1.0, 2.0, 3.0] * 50})
            >>> report = sg.compare(reference, reference.head(5))
            >>> report.to_dict()["verdict"]["action"]
            'block'
        """
        return encoding.encode(self, full=full)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Report:
        """The report that `to_dict()` describes, without per-row results.

        Examples:
            >>> import pandas as pd, shiftguard as sg
            >>> reference = pd.DataFrame({"price": [1.0, 2.0, 3.0] * 50})
            >>> report = sg.compare(reference, reference.head(5))
            >>> sg.Report.from_dict(report.to_dict()).verdict == report.verdict
            True
        """
        return encoding.decode(content, cls)

    def to_text(self, *, values: bool = True) -> str:
        """The summary as plain text, for a log. `values=False` quotes nothing from the data.

        Examples:
            >>> import pandas as pd, shiftguard as sg
            >>> reference = pd.DataFrame({"price": [1.0, 2.0, 3.0] * 50})
            >>> report = sg.compare(reference, reference.head(5))
            >>> report.to_text().splitlines()[0]
            'BLOCK: Stop: a person should look at this batch'
        """
        return plain_text(summarise(self._shown(values)))

    def to_markdown(self, *, values: bool = True) -> str:
        """The summary as Markdown, for a pull request or a chat alert.

        Examples:
            >>> import pandas as pd, shiftguard as sg
            >>> reference = pd.DataFrame({"price": [1.0, 2.0, 3.0] * 50})
            >>> report = sg.compare(reference, reference.head(5))
            >>> report.to_markdown().startswith("### BLOCK")
            True
        """
        return markdown(summarise(self._shown(values)))

    def to_html(self, *, values: bool = True) -> str:
        """One self-contained page, with charts. It runs no script and makes no request.

        Examples:
            >>> import pandas as pd, shiftguard as sg
            >>> reference = pd.DataFrame({"price": [1.0, 2.0, 3.0] * 50})
            >>> report = sg.compare(reference, reference.head(5))
            >>> report.to_html().startswith("<!doctype html>")
            True
        """
        return report_html(self._shown(values))

    def save(
        self, folder: Location, *, values: bool = True, parts: bool = False
    ) -> dict[str, str | None]:
        """Write report.json, report.html, weights.parquet and unsupported.parquet as one set.

        Returns their locations under `report`, `html`, `weights` and `unsupported`: None for
        the file of a step that did not run. Other files in the folder are left alone.

        With `parts=True`, Spark's executors write the per-row results of a Spark frame, as
        folders of Parquet parts. That needs `key=`, and storage that the executors can reach.

        Examples:
            >>> import pandas as pd, shiftguard as sg
            >>> reference = pd.DataFrame({"price": [1.0, 2.0, 3.0] * 50})
            >>> report = sg.compare(reference, reference.head(5))
            >>> report.save("memory://reports/monday")["html"]
            'memory://reports/monday/report.html'
        """
        return storage.save(self._shown(values), folder, in_parts=parts)

    @classmethod
    def load(cls, folder: Location, *, rows: bool = True) -> Report:
        """Read a saved folder. With `rows=False`, leave out the per-row results.

        Examples:
            >>> import pandas as pd, shiftguard as sg
            >>> reference = pd.DataFrame({"price": [1.0, 2.0, 3.0] * 50})
            >>> report = sg.compare(reference, reference.head(5))
            >>> _ = report.save("memory://reports/tuesday")
            >>> sg.Report.load("memory://reports/tuesday").verdict == report.verdict
            True
        """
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
    from shiftguard._compare.faulty import same_flags

    faulty = same_flags(is_stale, report.faulty, report.incoming_rows)
    return replace(report, faulty=faulty, faulty_rows=is_stale * report.incoming_rows)
