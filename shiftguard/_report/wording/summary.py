"""What a report says, as sentences and small tables. Every rendering shows this one summary."""

from __future__ import annotations

from dataclasses import replace

from shiftguard._core.options import LEAST_ROWS
from shiftguard._core.phrases import counted
from shiftguard._core.results.verdict import Action
from shiftguard._report.data import ReportData
from shiftguard._report.wording.about import about, batch_dates, sources
from shiftguard._report.wording.outline import RunStatus, Summary, card_section
from shiftguard._report.wording.sections.faults import fault_sections, quarantine_notice
from shiftguard._report.wording.sections.features import columns_section, support_section
from shiftguard._report.wording.sections.figures import figures, figures_section
from shiftguard._report.wording.sections.labels import (
    concept_section,
    kind_section,
    performance_section,
    priors_section,
)
from shiftguard._report.wording.sections.matured import (
    matured_figures,
    matured_notice,
    matured_section,
)
from shiftguard._report.wording.sections.notes import (
    checks_section,
    lasting_notice,
    notes_section,
    warnings_section,
)
from shiftguard._report.wording.sections.ordinary import ordinary_section
from shiftguard._report.wording.sections.segments import segments_section
from shiftguard._report.wording.sections.text import text_section
from shiftguard._report.wording.sections.training import training_section
from shiftguard._report.wording.sections.weights import (
    advises_no_weights,
    record_notice,
    weights_section,
)

_HEADLINES = {
    Action.PASS: "No shift large enough to matter",
    Action.REWEIGHT: "The data has shifted, and weights can correct for it",
    Action.UPDATE: "The model does worse on this batch, and weights cannot mend it",
    Action.BLOCK: "Stop: a person should look at this batch",
}
_HEADLINES_BY_CODE = {
    "harmless_shift": "The data has shifted, at little cost to the model",
    "cannot_tell": "The data has shifted, at an unknown cost to your model",
    "lasting_loss": "The model has been worse for several periods",
    "model_holds_up": "The data has shifted, and your model holds up",
    "concept_shift": "The label now depends on the features in another way",
}
#: The sections that lead, by the code of the worst reason, where no fault is there to be drawn.
_LEADING = {
    "shift": ("columns", "text", "weights"),
    "column_limit": ("columns",),
    "missing_support": ("support",),
    "concept_shift": ("concept",),
    "relation_loss": ("concept",),
    "prior_change": ("priors", "weights"),
    "uneven_weights": ("columns", "weights"),
    "uncorrected_shift": ("columns", "weights"),
    "expected_loss": ("columns",),
    "observed_loss": ("columns",),
    "worse_model": ("performance",),
    "predictions_moved": ("performance",),
    "segment_gone": ("segments",),
    "segment_changed": ("segments",),
}
#: The headline and the next step of a report whose verdict is no longer the last word.
_SETTLED = {
    "allowed": ("A person let this batch through", "Nothing: its rows may be trained on."),
    "rejected": ("A person rejected this batch", "Nothing: its rows are not trained on."),
    "superseded": ("This is an earlier try", "Read the latest report of this period."),
    "released": ("What stopped this run has been answered", "Run its check again."),
    "held back": ("A later check found a fault in this period", "Answer it, as below."),
    "broken labels": ("This period's final labels are broken", "Answer it, as below."),
}
_REASONS_ON_TOP = 3


def summarise(report: ReportData, entries: int = 5, status: RunStatus | None = None) -> Summary:
    """The summary, with at most `entries` lines in each list. What decided the verdict leads.

    Without a `status` from a gate's history, the report's own override is all that is known.
    """
    verdict = report.verdict
    if status is None:
        status = RunStatus("allowed", str(report.override)) if report.override else RunStatus()
    deciding = [reason.code for reason in verdict.reasons if reason.action == verdict.action]
    faults = list(fault_sections(report))
    is_fault = verdict.action == Action.BLOCK and faults and deciding[0] != "missing_support"
    # These come from an earlier period's labels, which the batch's own figures do not show.
    late = matured_figures(report) if verdict.action == Action.UPDATE else []
    leading = () if is_fault or late else _LEADING.get(verdict.reasons[0].code, ())
    measured = [*late, *figures(report, () if is_fault or late else deciding)]
    is_settled = status.state in _SETTLED
    sections = [
        replace(section, is_folded=section.name not in (*leading, *_NEVER_FOLDED))
        for section in (
            figures_section(measured, decisive=True),
            *(faults if is_fault else ()),
            card_section("open", "How to answer", status.cards),
            None if is_settled else training_section(report, entries),  # The answer changed it.
            *(part(report, entries) for part in _SECTIONS),
            figures_section(measured, decisive=False),
            *(part(report, entries) for part in _ON_THE_CHECK),
            *(() if is_fault else faults),
        )
        if section and (section.has_text() or section.charts)
    ]
    remarks = [
        ("Status", status.text),
        *(("Notice", text) for text in _messages(report, "notices", entries)),
        ("Since", "" if is_settled else lasting_notice(report)),
        ("Set aside", quarantine_notice(report)),
        ("Weights", record_notice(report)),
        ("Labels", "" if late else matured_notice(report)),
    ]
    headline = _headline(report)
    next_step = verdict.next_step
    if is_settled:
        headline, settled_step = _SETTLED[status.state]
        headline += f"; the verdict was {verdict.action.upper()}"
        is_advice = verdict.action in (Action.REWEIGHT, Action.UPDATE)
        next_step = next_step if is_advice and status.state == "allowed" else settled_step
    return Summary(
        badge=status.state or verdict.action.value,
        headline=headline,
        scope=_scope(report),
        reasons=_messages(report, "reasons", 2 * entries),
        reasons_on_top=min(len(deciding), _REASONS_ON_TOP),
        notices=[(label, text) for label, text in remarks if text],
        next_step=next_step,
        other_way="" if is_settled or status.cards else _other_way(report),
        about=about(report),
        sources=sources(report),
        figures=() if is_fault else measured,
        sections=sorted(sections, key=lambda section: section.is_folded),
    )


def _messages(report: ReportData, field: str, most: int) -> list[str]:
    """Those of the verdict's reasons, or of its notices."""
    reasons = getattr(report.verdict, field)
    messages = [reason.message for reason in reasons[:most]]
    rest = len(reasons) + report.omitted.get(f"verdict.{field}", 0) - len(messages)
    return [*messages, f"And {rest:,} more, listed in report.json."] if rest else messages


def _scope(report: ReportData) -> str:
    scope = counted(report.incoming_rows, "incoming row")
    if dates := batch_dates(report):
        scope += f" of {dates}"
    scope += f", {counted(report.reference_rows, 'reference row')}"
    if report.shift is not None:
        compared = len(report.shift.importances) + report.omitted.get("shift.importances", 0)
        scope += f", {counted(compared, 'column')} compared"
    return scope + ("" if report.has_values else "; raw values left out")


def _other_way(report: ReportData) -> str:
    """What to do about a block that is no fault. Only what would work is offered."""
    is_of_a_gate = "window" in report.metadata  # Its own next step says how to answer.
    if report.verdict.action != Action.BLOCK or is_of_a_gate or not report.incoming_rows:
        return ""
    allow = "If the batch is sound, `shiftguard allow` lets this run through on record"
    lacks_labels = report.performance is not None and report.performance.observed is None
    if report.incoming_rows < LEAST_ROWS or report.shift is None or lacks_labels:
        return f"{allow}."
    return f"{allow}, and `shiftguard promote` makes the batch the new reference."


def _headline(report: ReportData) -> str:
    action, notices = report.verdict.action, report.verdict.notices
    if action == Action.REWEIGHT and report.weights and advises_no_weights(report.weights):
        return "The data has shifted, but weights are not expected to help training"
    if action == Action.REWEIGHT and _is_partly_corrected(report):
        return "The data has shifted, and weights correct only part of it"
    codes = [reason.code for reason in report.verdict.reasons if reason.action == action]
    if action == Action.PASS and report.quarantine is not None:
        return f"The batch is sound without its {counted(report.quarantine.rows, 'faulty row')}"
    if action == Action.PASS and notices:
        return f"Nothing stops this batch, but it has {counted(len(notices), 'notice')}"
    # Only a learned limit lets a shift pass that is beyond the policy's own.
    if "small_shift" in codes and report.shift and report.shift.auc.value > report.policy.max_auc:
        pasts = report.ordinary.past if report.ordinary else ()
        if any(each.measure == "auc" and each.batch <= max(each.periods) for each in pasts):
            return "The data has shifted, but no more than is ordinary here"
        return "The data has shifted, but within the limit that its past set"
    return next(filter(None, map(_HEADLINES_BY_CODE.get, codes)), _HEADLINES[action])


def _is_partly_corrected(report: ReportData) -> bool:
    if report.kind == "mixed" or report.shift is None or report.weights is None:
        return True
    halfway = (report.shift.auc.value + 0.5) / 2
    return report.weights.residual_auc > max(halfway, report.policy.max_auc)


#: Each takes the report and the most entries to list, and gives None if its step did not run.
#: A section with nothing to show is left out too.
_SECTIONS = (
    columns_section,
    text_section,
    segments_section,
    support_section,
    ordinary_section,
    matured_section,
    priors_section,
    performance_section,
    concept_section,
    weights_section,
    kind_section,
)
_NEVER_FOLDED = ("open", "deciding", "fault", "training", "warnings")
_ON_THE_CHECK = (warnings_section, checks_section, notes_section)
