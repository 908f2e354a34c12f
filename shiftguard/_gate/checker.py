"""Check one period: first any that were missed, then the labels that matured, then its own rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._api import compare_with
from shiftguard._core.errors import InputError
from shiftguard._core.options import LEAST_ROWS, Options
from shiftguard._core.results.verdict import Action, Reason
from shiftguard._gate import notes
from shiftguard._gate.memory import UNJUDGED, Check, Judgement, LabelCheck, Outcome, findings_of
from shiftguard._gate.notes import Notes
from shiftguard._gate.periods import Periods, together
from shiftguard._gate.quarantine import with_quarantine
from shiftguard._gate.sound import SoundRows
from shiftguard._gate.store import Numbers, Selection
from shiftguard._policy.policy import Policy
from shiftguard._report.report import Report
from shiftguard._sources.names import folded
from shiftguard._table.reading.matching import settle
from shiftguard._table.reading.names import is_unnamed
from shiftguard._table.reading.side import Side
from shiftguard._table.values.hashing import fingerprints, mix

#: Keeps a period's report with what was learned on the way to it, and returns it as it was kept.
Record = Callable[[int, Report, Sequence[Judgement]], Report]

#: After such a lasting change, a column's old values cannot be compared with its new ones.
_NEW_FORM = frozenset({"missing_column", "all_null", "type_changed"})


@dataclass(eq=False)
class Checker:
    sound: SoundRows
    policy: Policy
    #: Whether what is remembered may quote the data.
    values: bool = True

    @property
    def periods(self) -> Periods:
        return self.sound.periods

    def check(self, number: int, record: Record) -> Report:
        self.sound.memory.begin(number)
        self.periods.prepare(self.periods.first_in_window(number))
        said, actions = Notes(), {}
        # A fault that one of these checks finds may call for a new check of a later period.
        earlier = range(min(self.sound.unchecked_before(number), default=number), number)
        for missed in filter(self.sound.needs_check, earlier):
            name = self.periods.name(missed)
            self.periods.options.announce(f"Checking {name} first")
            try:
                report = self._check_rows(missed, Notes(), ())
            except InputError as error:
                raise InputError(
                    f"The earlier period {name} has unchecked rows, and its check failed: {error} "
                    "To leave that period out, reject it."
                ) from None
            actions[name] = str(self._record(missed, report, record).verdict.action)
        if actions:
            said.warnings.append(notes.caught_up(actions))
        due = (each for each in self.sound.reference(number, number) if self._is_due(each, number))
        broken = [each for each in due if self._judge(each, number, said)]
        return self._record(number, self._check_rows(number, said, broken, judge=True), record)

    def is_current(self, number: int) -> bool:
        """Whether the period's verdict still covers all that would be trained on as of then."""
        sound, period = self.sound, self.sound.memory[number]
        self.periods.prepare(self.periods.first_in_window(number))
        check = period.check
        assert check is not None
        if check.digest != self._digest(number) or sound.needs_check(number):
            return False
        is_stopped_by_others = check.broken_labels and period.allowed is None
        if is_stopped_by_others and not any(map(self._is_unanswered, check.broken_labels)):
            return False
        if sound.unchecked_before(number):
            return False
        used = [*sound.reference(number, number), *([number] if len(sound.rows(number)) else [])]
        return not any(sound.needs_label_check(each, number) for each in used)

    def training_set(self, number: int) -> Selection:
        """The sound, labelled rows of the period and of its reference."""
        rows = self.sound.reference(number, number) | {number: self.sound.rows(number)}
        return self.periods.select(self.sound.labelled(rows, number), self._old_forms(number, rows))

    def compare(self, number: int, said: Notes) -> tuple[Report, Numbers]:
        """The period's comparison with its window, and the batch's rows in their order."""
        reference = self.sound.reference(number, number)
        oldest = min(reference, default=number)
        if oldest < self.periods.first_in_window(number):
            said.warnings.append(notes.reached_back(self.periods.name(oldest)))
        said.warnings += self._change_warnings(number, reference)
        rows, with_labels = self.periods.rows_in(number), not self.periods.has_label_delay
        return self._compare(number, number, reference, rows, said, with_labels=with_labels)

    def _record(self, number: int, report: Report, record: Record) -> Report:
        learned, self.sound.unrecorded = self.sound.unrecorded, []
        return record(number, report, learned)

    def _check_rows(
        self, number: int, said: Notes, broken: Sequence[int], *, judge: bool = False
    ) -> Report:
        """With `judge`, those of its own labels that are final already are judged too."""
        memory, periods = self.sound.memory, self.periods
        report, rows = self.compare(number, said)
        own = Notes(problems=self._lost_columns(number)).added_to(report, self.policy)
        reasons = _deciding(own)
        check = Check(
            period=number,
            outcome=self._outcome(own, reasons),
            rows=len(rows),
            digest=self._digest(number),
            findings=findings_of(reasons),
            blocked=own.verdict.action == Action.BLOCK,
            broken_labels=tuple(broken),
            columns=tuple(name for name in periods.columns if not is_unnamed(name)),
        )
        check = with_quarantine(check, own, periods, rows, values=self.values)
        if check.quarantined and not (check.selectors or check.keys):
            said.warnings.append(notes.WHOLE_PERIOD_OUT)
        if check.outcome == "held":
            self._say_since(check, said)
            said.next_steps[reasons[0]] = notes.held_next_step(own.verdict.next_step)
        self.sound.learn(replace(check, blocked=check.blocked or bool(broken)))
        if periods.options.target is not None and not periods.has_label_delay:
            self.sound.learn(self._label_check(number, number, "sound"))
        elif judge and self._is_due(number, number) and self._judge(number, number, said):
            self.sound.learn(replace(check, blocked=True, broken_labels=(*broken, number)))
        if memory[number].is_rejected and not check.blocked:
            said.add(*notes.rejected())
        return said.added_to(own, self.policy)

    def _is_due(self, number: int, as_of: int) -> bool:
        if not len(self.sound.rows(number)):
            return False
        # A retry of the run that found them broken must not pass for having asked once.
        return self.sound.needs_label_check(number, as_of) or self._was_found_by(number, as_of)

    def _was_found_by(self, number: int, run: int) -> bool:
        check = self.sound.memory[run].check
        return check is not None and number in check.broken_labels and self._is_unanswered(number)

    def _is_unanswered(self, number: int) -> bool:
        period = self.sound.memory[number]
        return period.are_labels_held and not period.is_rejected

    def _judge(self, number: int, as_of: int, said: Notes) -> bool:
        """Judge the period's final labels. True if the run of `as_of` is blocked for them."""
        periods, period = self.periods, self.sound.memory[number]
        name, target = periods.name(number), str(periods.options.target)
        periods.options.announce(f"Judging the labels of {name}")
        is_news = not period.are_labels_held or self._was_found_by(number, as_of)
        reference = self.sound.reference(number, as_of)
        final = periods.final(self.sound.rows(number), as_of)
        report, rows = self._compare(number, as_of, reference, final, Notes(), with_labels=True)

        blocking = [each for each in report.verdict.reasons if each.action == Action.BLOCK]
        faults = [each for each in blocking if target in each.columns]
        is_expected = periods.has_label_delay and periods.has_matured(number, as_of)
        if is_expected and len(rows) >= LEAST_ROWS and not len(periods.labelled(rows)):
            faults = [notes.no_labels(target)]
        outcome: Outcome = "held" if faults else "sound" if report.performance else "unjudged"
        labels = replace(self._label_check(number, as_of, outcome), findings=findings_of(faults))
        if report.quarantine and any(target in each.columns for each in report.quarantine.reasons):
            labels = with_quarantine(labels, report, periods, rows, values=self.values)
            said.warnings.append(notes.labels_set_aside(name, report.quarantine.rows))
        self.sound.learn(labels)

        updates = [each for each in report.verdict.reasons if each.action == Action.UPDATE]
        action = "block" if faults else "update" if updates else "pass"
        row = notes.matured_row(name, report, "not judged" if outcome == "unjudged" else action)
        said.metadata.setdefault("matured_labels", []).append(row)
        if not faults:
            said.problems += [notes.of_matured_labels(each, name) for each in updates]
        if not (faults and is_news and period.are_labels_held):
            return False
        next_step = notes.labels_next_step(name, is_own=number == as_of)
        for fault in faults:
            said.add(notes.of_matured_labels(fault, name), next_step)
        self._say_since(labels, said)
        return True

    def _compare(
        self,
        number: int,
        as_of: int,
        reference: dict[int, Numbers],
        batch: Numbers,
        said: Notes,
        *,
        with_labels: bool,
    ) -> tuple[Report, Numbers]:
        periods, blanks = self.periods, self._old_forms(number, reference)
        rows = periods.compared_with(together(reference.values()))
        options = replace(periods.options, span=periods.span(number), since=self._since(number))
        if options.target is not None:
            labelled = self.sound.labelled(reference, as_of)
            blanks[options.target] = np.setdiff1d(rows, labelled, assume_unique=True)
            if len(labelled) < LEAST_ROWS:
                options = _without_labels(options)
                said.warnings.append(notes.NO_LABELS_YET)
        table, order = periods.batch(batch, with_labels=with_labels)
        return compare_with(periods.select(rows, blanks), table, options, self.policy), order

    def _outcome(self, report: Report, reasons: Sequence[Reason]) -> Outcome:
        if report.verdict.action != Action.BLOCK:
            return "sound"
        has_no_reference = report.reference_rows < max(LEAST_ROWS, self.policy.min_rows)
        is_unjudged = has_no_reference or all(each.code in UNJUDGED for each in reasons)
        return "unjudged" if is_unjudged and report.incoming_rows else "held"

    def _label_check(self, number: int, as_of: int, outcome: Outcome) -> LabelCheck:
        final = self.periods.final(self.periods.rows_in(number), as_of)
        digest = self.periods.label_digest(final)
        return LabelCheck(
            period=number, outcome=outcome, rows=len(final), digest=digest, as_of=as_of
        )

    def _digest(self, number: int) -> str:
        """Of what the period's own check sees, in any order and from any container."""
        periods, total = self.periods, np.zeros(1, np.uint64)
        hidden = [*periods.options.ignore]
        if periods.has_label_delay:
            hidden.append(str(periods.options.target))
        side = Side(periods.select(periods.rows_in(number)))
        settle(side)
        for chunk in side.chunks():
            total += mix(fingerprints(chunk, chunk.columns.difference(hidden))).sum()
        return f"{int(total[0]):016x}"

    def _lost_columns(self, number: int) -> list[Reason]:
        """A column dropped from the table leaves the window too, and so goes unseen."""
        memory = self.sound.memory
        checks = [each.check for each in memory.periods.values() if each.check and not each.is_held]
        last = max((each for each in checks if each.columns), key=lambda c: c.period, default=None)
        present = set(map(folded, (*self.periods.columns, *self.periods.options.ignore)))
        if last is None or not (lost := [n for n in last.columns if folded(n) not in present]):
            return []
        return [notes.lost_columns(lost, self.periods.name(last.period))]

    def _say_since(self, judgement: Judgement, said: Notes) -> None:
        if (began := self.sound.memory.began(judgement)) < judgement.period:
            since, count = self.periods.name(began), judgement.period - began + 1
            lasted = partial(notes.lasted, since, labels=isinstance(judgement, LabelCheck))
            # One run may judge several periods of one fault. The last count is the one to keep.
            said.warnings = [each for each in said.warnings if each != lasted(count - 1)]
            said.warnings.append(lasted(count))
            said.metadata["fault_since"] = since

    def _since(self, number: int) -> dict[str, pd.Timestamp]:
        """{column: when it last changed for good}. A change of the whole batch is the time's."""
        time = str(self.periods.options.time)
        since: dict[str, pd.Timestamp] = {}
        for began, (_, columns) in self.sound.memory.changes_before(number):
            span = self.periods.span(began)
            if span is not None:
                since |= dict.fromkeys(columns or (time,), span[0])
        known = self.periods.columns
        return {column: start for column, start in since.items() if column in known}

    def _old_forms(self, number: int, rows: dict[int, Numbers]) -> dict[str, Numbers]:
        """{column: the rows from before it was emptied or changed its type for good}."""
        named = self.periods.options.columns - set(self.periods.options.categorical)
        return {
            column: together(each for period, each in rows.items() if period < began)
            for began, (code, columns) in self.sound.memory.changes_before(number + 1)
            for column in columns
            if code in _NEW_FORM and column not in named
        }

    def _change_warnings(self, number: int, reference: dict[int, Numbers]) -> list[str]:
        changed: dict[int, dict[str, None]] = {}
        for began, (code, columns) in self.sound.memory.changes_before(number):
            names = [name for name in columns if name != self.periods.options.time]
            if code not in _NEW_FORM and names and min(reference, default=began) < began:
                changed.setdefault(began, {}).update(dict.fromkeys(names))
        return [
            notes.old_rows_remain(
                list(names),
                self.periods.name(began),
                sum(len(rows) for period, rows in reference.items() if period < began),
            )
            for began, names in changed.items()
        ]


def _deciding(report: Report) -> list[Reason]:
    """The reasons that gave the verdict its action. A pass has none."""
    action = report.verdict.action
    return [each for each in report.verdict.reasons if each.action == action != Action.PASS]


def _without_labels(options: Options) -> Options:
    names = ("target", "prediction", "proba", "model", "task", "metric", "assume")
    unset: dict[str, Any] = dict.fromkeys(names)
    return replace(options, ignore=(*options.ignore, *options.label_columns), **unset)
