"""Which rows of a table are sound, and which periods must be judged before that is known."""

from __future__ import annotations

from dataclasses import dataclass, field

from shiftguard._core.results.faults import FEWEST_PERIODS
from shiftguard._gate.memory import Answer, Check, Judgement, LabelCheck, Memory
from shiftguard._gate.periods import Periods, together
from shiftguard._gate.quarantine import without_quarantined
from shiftguard._gate.store import Numbers


@dataclass(eq=False)
class SoundRows:
    """Holds a gate's memory against the table as it is now."""

    periods: Periods
    memory: Memory
    #: What was learned here and is not on record yet.
    unrecorded: list[Judgement] = field(default_factory=list)
    _kept: dict[tuple[Judgement, int], Numbers] = field(default_factory=dict)

    def learn(self, judgement: Judgement) -> None:
        self.memory.learn([judgement])
        self.unrecorded.append(judgement)

    def needs_check(self, number: int) -> bool:
        """Whether it has rows that no verdict covers. Nobody need look again at a rejected one."""
        period, rows = self.memory[number], self.periods.rows_in(number)
        if period.check is None and number < self._first:
            self.learn(Check(period=number, outcome="assumed", rows=len(rows)))
        if period.is_rejected or not len(rows):
            return False
        check = period.check
        if check is None or (check.outcome == "assumed" and number >= self._first):
            return True
        if check.rows != len(rows) or (check.is_outdated and period.allowed is None):
            return True
        if self._was_misled(check, period.misled_by):
            return True
        blames_labels = any(self.periods.options.target in names for _, names in check.findings)
        return period.is_held and blames_labels and self._have_labels_changed(number)

    def needs_label_check(self, number: int, as_of: int) -> bool:
        """Whether it has labels that are final when `as_of` ends, and that no verdict covers."""
        if self.periods.options.target is None:
            return False
        period, rows = self.memory[number], self.periods.rows_in(number)
        labels, before_gate = period.labels, self._first - 1
        if labels is None or (labels.outcome == "assumed" and labels.as_of != before_gate):
            old = self.periods.final(rows, before_gate) if number <= before_gate else rows[:0]
            digest = self.periods.label_digest(old)
            labels = LabelCheck(
                period=number, outcome="assumed", rows=len(old), digest=digest, as_of=before_gate
            )
            if len(old) or period.labels is not None:
                self.learn(labels)
        if not (final := len(self.periods.final(rows, as_of))):
            return False
        is_outdated = labels.is_outdated and period.labels_allowed is None
        is_outdated |= self._was_misled(labels, period.labels_misled_by)
        return final > labels.rows or is_outdated or self._have_labels_changed(number)

    def unchecked_before(self, number: int) -> list[int]:
        """The periods to check first, oldest first: those of its window, and then of theirs."""
        oldest, found = self.periods.first_in_window(number), []
        earlier = number - 1
        while earlier >= oldest:
            self.periods.prepare(oldest)
            if self.needs_check(earlier):
                found.append(earlier)
                oldest = min(oldest, self.periods.first_in_window(earlier))
            earlier -= 1
        return found[::-1]

    def reference(self, number: int, as_of: int) -> dict[int, Numbers]:
        """{period: its sound rows} for the window before `number`, oldest first.

        Where too few periods of the window are sound, or have sound labels, older ones are added.
        A run that judges an earlier period's labels looks no further back than its own window.
        """
        periods = self.periods
        start = periods.first_in_window(as_of)
        length = as_of - start
        matured = sum(periods.has_matured(each, as_of) for each in range(start, as_of))
        missing, missing_labelled = min(FEWEST_PERIODS, length), min(FEWEST_PERIODS, matured)
        # Before the first check all is sound, so there is nothing to gain by going further back.
        floor = periods.first_in_window(min(self._first, number))
        found: dict[int, Numbers] = {}
        for earlier in range(number - 1, min(floor, start) - 1, -1):
            is_short = missing > 0 or missing_labelled > 0
            if earlier < start and not is_short:
                break
            if (start - earlier) % FEWEST_PERIODS == 1 and earlier < start:
                periods.prepare(max(floor, earlier - max(FEWEST_PERIODS, start - earlier) + 1))
            rows = self.rows(earlier)
            if earlier == start and not (is_short and len(found) < length - 1):
                rows = periods.in_window(rows, as_of)
            if len(rows):
                found[earlier] = rows
                missing -= 1
                has_labels = len(periods.labelled(periods.final(rows, as_of))) > 0
                missing_labelled -= has_labels and not self.memory[earlier].are_labels_held
        return dict(sorted(found.items()))

    def rows(self, number: int) -> Numbers:
        """The period's rows that may be compared with, whatever their labels."""
        period, rows = self.memory[number], self.periods.rows_in(number)
        if self.needs_check(number) or period.is_held or period.check is None:
            return rows[:0]
        return self._past_quarantine(period.check, period.allowed, rows)

    def with_sound_labels(self, number: int, rows: Numbers, as_of: int) -> Numbers:
        """Those of the period's rows whose labels are final, judged and sound."""
        if self.periods.options.target is None:
            return rows
        period = self.memory[number]
        if self.needs_label_check(number, as_of) or period.are_labels_held or not period.labels:
            return rows[:0]
        if period.labels.outcome == "unjudged" and not self.periods.has_matured(number, as_of):
            return rows[:0]  # Soon there will be enough of them to judge.
        final = self.periods.final(rows, as_of)
        return self._past_quarantine(period.labels, period.labels_allowed, final)

    def labelled(self, reference: dict[int, Numbers], as_of: int) -> Numbers:
        """The rows that may be trained on."""
        parts = (self.with_sound_labels(each, rows, as_of) for each, rows in reference.items())
        return self.periods.labelled(together(parts))

    @property
    def _first(self) -> int:
        assert self.memory.first is not None
        return self.memory.first

    def _was_misled(self, judged: Judgement, faulty: set[int]) -> bool:
        """Whether it was found sound against a window that held one of those periods."""
        if judged.outcome != "sound" or not faulty:
            return False
        return max(faulty) >= self.periods.first_in_window(judged.period)

    def _have_labels_changed(self, number: int) -> bool:
        if (labels := self.memory[number].labels) is None:
            return False
        judged = self.periods.final(self.periods.rows_in(number), labels.as_of)
        return labels.rows > 0 and self.periods.label_digest(judged) != labels.digest

    def _past_quarantine(self, judged: Judgement, answer: Answer | None, rows: Numbers) -> Numbers:
        if not judged.quarantined or (answer is not None and answer.ends_quarantine):
            return rows
        if (judged, len(rows)) not in self._kept:
            self._kept[judged, len(rows)] = without_quarantined(judged, self.periods, rows)
        return self._kept[judged, len(rows)]
