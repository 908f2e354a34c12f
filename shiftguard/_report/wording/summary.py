"""What a report says, as sentences and small tables. Every rendering shows this one summary."""

from __future__ import annotations

from dataclasses import replace

from shiftguard._core.options import LEAST_ROWS
from shiftguard._core.phrases import counted
from shiftguard._core.results.verdict import Action
from shiftguard._report.data import ReportData
from shiftguard._report.wording.about import about, batch_dates
from shiftguard._report.wording.outline import Section, Summary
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
from shiftguard._report.wording.sections.weights import record_notice, weights_section

_HEADLINES = {
    Action.PASS: "No shift large enough to matter",
    Action.REWEIGHT: "The data has shifted, and weights can correct for it",
    Action.UPDATE: "The model does worse on this batch, and weights cannot mend it",
    Action.BLOCK: "Stop: a person should look at this batch",
}
_HEADLINES_BY_CODE = {
    "harmless_shift": "The data has shifted, at little cost to the model",
    "model_holds_up": "The data has shifted, and your model holds up",
    "concept_shift": "The label now depends on the features in another way",
}
#: The sections that lead, by the code of the worst reason, where no fault is there to be drawn.
_LEADING = {
    "shift": ("columns", "text"),
    "missing_support": ("support",),
    "concept_shift": ("concept",),
    "relation_loss": ("concept",),
    "prior_change": ("priors",),
    "uneven_weights": ("columns", "weights"),
    "uncorrected_shift": ("columns", "weights"),
    "expected_loss": ("columns",),
    "observed_loss": ("columns",),
    "worse_model": ("performance",),
    "predictions_moved": ("performance",),
    "segment_gone": ("segments",),
    "segment_changed": ("segments",),
}
_REASONS_ON_TOP = 3


def summarise(report: ReportData, entries: int = 5) -> Summary:
    """The summary, with at most `entries` lines in each list. What decided the verdict leads."""
    verdict, omitted = report.verdict, report.omitted
    reasons = [reason.message for reason in verdict.reasons[: 2 * entries]]
    if rest := len(verdict.reasons) + omitted.get("verdict.reasons", 0) - len(reasons):
        reasons.append(f"And {counted(rest, 'more reason')}, listed in report.json.")
    deciding = [reason.code for reason in verdict.reasons if reason.action == verdict.action]
    faults = list(fault_sections(report))
    is_fault = verdict.action == Action.BLOCK and faults and deciding[0] != "missing_support"
    # These come from an earlier period's labels, which the batch's own figures do not show.
    late = matured_figures(report) if verdict.action == Action.UPDATE else []
    leading = () if is_fault or late else _LEADING.get(verdict.reasons[0].code, ())
    measured = [*late, *figures(report, () if is_fault or late else deciding)]
    sections = [
        replace(section, is_folded=section.name not in (*leading, "warnings"))
        for section in (
            *(part(report, entries) for part in _SECTIONS),
            figures_section([figure for figure in measured if not figure.decisive]),
            *(part(report, entries) for part in _ON_THE_CHECK),
        )
        if section is not None
    ]
    shown: list[Section] = [*faults, *sections] if is_fault else [*sections, *faults]
    notices = {
        "Since": lasting_notice(report),
        "Set aside": quarantine_notice(report),
        "Weights": record_notice(report),
        "Labels": "" if late else matured_notice(report),
    }
    return Summary(
        badge=verdict.action.value,
        headline=_headline(report),
        scope=_scope(report),
        reasons=reasons,
        reasons_on_top=min(len(deciding), _REASONS_ON_TOP),
        notices=[(label, text) for label, text in notices.items() if text],
        next_step=verdict.next_step,
        other_way=_other_way(report),
        about=about(report),
        override=str(report.override or ""),
        figures=[figure for figure in measured if figure.decisive],
        sections=sorted(shown, key=lambda section: section.is_folded),
    )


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
    if report.verdict.action != Action.BLOCK or report.override is not None:
        return ""
    if "window" in report.metadata:  # A gate's own next step says how to answer it.
        return ""
    allow = "If the batch is sound, `shiftguard allow` lets this run through on record"
    if report.incoming_rows < LEAST_ROWS or report.shift is None:
        return f"{allow}." if report.incoming_rows else ""
    return f"{allow}, and `shiftguard promote` makes the batch the new reference."


def _headline(report: ReportData) -> str:
    action = report.verdict.action
    if action == Action.REWEIGHT and report.weights and report.weights.training_strength == 0:
        return "The data has shifted, but weights are not expected to help training"
    if action == Action.REWEIGHT and _is_partly_corrected(report):
        return "The data has shifted, and weights correct only part of it"
    codes = [reason.code for reason in report.verdict.reasons if reason.action == action]
    if action == Action.PASS and report.quarantine is not None:
        return f"The batch is sound without its {counted(report.quarantine.rows, 'faulty row')}"
    # Only a learned limit lets a shift pass that is beyond the policy's own.
    if "small_shift" in codes and report.shift and report.shift.auc.value > report.policy.max_auc:
        return "The data has shifted, but no more than is ordinary here"
    return next(filter(None, map(_HEADLINES_BY_CODE.get, codes)), _HEADLINES[action])


def _is_partly_corrected(report: ReportData) -> bool:
    if report.kind == "mixed" or report.shift is None or report.weights is None:
        return True
    halfway = (report.shift.auc.value + 0.5) / 2
    return report.weights.residual_auc > max(halfway, report.policy.max_auc)


#: Each takes the report and the most entries to list, and gives None if it has nothing to say.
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
_ON_THE_CHECK = (warnings_section, checks_section, notes_section)
