"""Take everything that quotes the data out of a report.

Every rendering and stored form is made from the result, so none can leak a value by itself.
Column names, counts and statistics stay. So does the `key` column, whose one purpose is to be
written beside the per-row results.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from shiftguard._checks import CHECKS
from shiftguard._compare.policy.decide import decide
from shiftguard._compare.policy.segment_rules import judged_segments
from shiftguard._core.errors import ShiftguardError
from shiftguard._core.phrases import listed, percent, quoted, sentence, without_cells
from shiftguard._core.results.faults import Mark, Ordinary, Quarantine
from shiftguard._core.results.features import ColumnChange, Region
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.labels import Pooled, Priors
from shiftguard._core.results.rewriting import rewritten
from shiftguard._core.results.verdict import Reason
from shiftguard._core.results.weights import Weights
from shiftguard._report.classes import classes_of, for_classes
from shiftguard._report.data import AnyReport

_CHANGES = {
    "none": "no clear change",
    "infinities": "more or fewer infinite values",
    "scale": "on another scale",
    "new_value": "has a new value",
    "value_share": "its values have other shares",
    "location": "its typical value moved",
    "spread": "its spread changed",
    "shape": "its distribution has another shape",
    "offset": "moved by an offset",
    "scale_and_offset": "on another scale, with an offset",
    "respelt": "its values are spelt in another way",
    "text": "its wording changed",
    "vectors": "its vectors moved",
}
#: The reasons that no check words. A sentence puts "in `column`, " before them.
_WORDS = {
    "missing_column": "the batch lacks a column that the reference has",
    "type_changed": "the values are of another type than the reference's",
    "all_null": "every row is null",
    "too_few_rows": "there are too few rows to judge",
    "too_few_groups": "there are too few groups to judge",
    "no_features": "no column is left to compare",
    "bad_weights": "the row weights cannot be used",
    "model_failed": "the model fails on the batch",
    "repeated_batch": "the batch holds the very rows of the previous run",
    "rejected": "a person rejected this period",
    "damaged_record": "the gate's history is damaged",
    "rewritten_column": "the values were rewritten in most of the window",
    "window_held_back": "over half of the window's periods look faulty",
    "held_back": "a fault keeps earlier periods out of training",
    "few_labels": "fewer rows have a label than before",
    "undated_rows": "some rows have no time, and are neither checked nor trained on",
    "mixed_units": "earlier rows are in an old unit, type or code",
    "not_checked": "the rows could not be checked",
    "column_limit": "a limit that the policy sets was passed",
    "missing_support": "some rows are unlike any that the reference has",
    "uneven_weights": "the weights are too uneven to use",
    "uncorrected_shift": "the weights leave the batches far apart",
    "predictions_moved": "the model's outputs moved more than the features account for",
    "segment_gone": "a segment has lost nearly all its rows",
    "segment_changed": "one segment did not pass",
    "concept_shift": "the label depends on the features in another way",
    "prior_change": "the class shares moved",
    "cannot_tell": "the data cannot tell whether the model is worse",
    **dict.fromkeys(
        ("relation_loss", "worse_model", "lasting_loss", "expected_loss", "observed_loss"),
        "the model does worse than on the reference",
    ),
}


def without_values(report: AnyReport) -> AnyReport:
    if not report.has_values:
        return report
    bare = rewritten(report, _bare)
    segments = (
        replace(each, value=f"#{place}", sql=None) for place, each in enumerate(bare.by_segment, 1)
    )
    bare = replace(bare, by_segment=tuple(segments), has_values=False)
    bare = replace(bare, by_segment=judged_segments(report.policy, bare, decide))

    # The verdict on record still stands. But judging the bare findings again gives most of its
    # reasons a sentence with figures in it, which says more than `bare_sentence` can.
    judged = decide(report.policy, bare)
    messages = defaultdict(list)
    for each in (*judged.reasons, *judged.notices):
        messages[_bare(each)].append(each.message)

    def reworded(part: Any) -> Any:
        if isinstance(part, Reason) and messages[part]:
            return replace(part, message=messages[part].pop(0))
        return part

    return replace(bare, verdict=rewritten(bare.verdict, reworded))


@contextmanager
def errors_without_values() -> Iterator[None]:
    """Raise any error again with no cell in its message, and without the errors behind it."""
    try:
        yield
    except ShiftguardError as error:
        raise type(error)(without_cells(str(error))).with_traceback(error.__traceback__) from None
    except Exception as error:  # Another library's message may quote anything.
        message = f"{type(error).__name__} (its message is left out, as it may quote the data)"
        raise RuntimeError(message).with_traceback(error.__traceback__) from None


def bare_sentence(code: str, columns: Sequence[str]) -> str:
    """What a reason with this code says, in words that quote no data."""
    words = _WORDS.get(code)
    if words is None:
        check = CHECKS.get(code)
        words = check.summary if check else f"the check {quoted(code)} has a finding"
    return sentence(f"in {listed(columns)}, {words}" if columns else words)


def _bare(part: Any) -> Any:
    """One part of a report, without those of its own fields that quote the data."""
    match part:
        case Findings():
            return replace(
                part,
                profiles=(),
                texts=(),
                dates=None,
                warnings=tuple(map(without_cells, part.warnings)),
                skipped=_notes(part.skipped),
                checks=_notes(part.checks),
                left_out=_notes(part.left_out),
            )
        case Reason():
            message = bare_sentence(part.code, part.columns)
            return replace(part, message=message, rule=None, evidence=None, values=())
        case Mark():
            return replace(part, description=_sign(part), rows=None, evidence=None, values=())
        case ColumnChange():
            return replace(part, description=_change(part))
        case Region():
            where = f"a region of {listed(part.columns)}" if part.columns else "scattered rows"
            return replace(part, rule=None, description=where, examples=(), rows=None)
        case Quarantine():
            return replace(part, rule=None, selectors=None)
        case Ordinary():
            return replace(part, starts=())
        case Pooled():
            return replace(part, since="an earlier one")
        case Weights():
            return replace(part, function=None, function_state="values_hidden")
        case Priors():
            return for_classes(part, {y: f"#{n}" for n, y in enumerate(classes_of(part), 1)})
    # The index of a per-row result often holds identifiers. Spark frames have none.
    return part.reset_index(drop=True) if hasattr(type(part), "reset_index") else part


def _notes(notes: dict[str, str]) -> dict[str, str]:
    return {name: without_cells(note) for name, note in notes.items()}


def _change(column: ColumnChange) -> str:
    if column.kind == "nulls":
        return f"nulls {percent(column.reference_nulls)} to {percent(column.incoming_nulls)}"
    if column.kind == "relation":
        return f"its relation to {quoted(column.partner)} changed"
    return _CHANGES.get(column.kind, "changed")


def _sign(mark: Mark) -> str:
    check = CHECKS.get(mark.measure)
    if check is None:
        return mark.measure
    if check.is_of_batch and mark.column:
        return f"{quoted(mark.column)}: {check.summary}"
    return check.summary
