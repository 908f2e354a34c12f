"""Hold the ledger against the table as it is now: what is sound, and what must be judged first."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from shiftguard._core.options import Options
from shiftguard._core.results.faults import FEWEST_PERIODS
from shiftguard._core.results.verdict import Reason
from shiftguard._gate.findings import Finding, unanswered
from shiftguard._gate.ledger import Ledger, Standing
from shiftguard._gate.memory import Digests, SetAside, changed_columns
from shiftguard._gate.schedule import Schedule
from shiftguard._gate.table import Stretch, TableView

#: After such a lasting change, a column has no values, or none that compare with its old ones.
EMPTIED = ("missing_column", "all_null")
NEW_FORM = (*EMPTIED, "type_changed")


@dataclass(eq=False)
class SoundRows:
    table: TableView
    ledger: Ledger
    #: Labels are not judged in fewer rows than this, while more of their period's are to come.
    least_labels: int
    _digests: dict[tuple[int, int, bool], Digests] = field(default_factory=dict)

    @property
    def schedule(self) -> Schedule:
        return self.table.schedule

    @property
    def has_late_labels(self) -> bool:
        return self.schedule.label_delay is not None

    def whole(self, number: int) -> Stretch:
        self.table.prepare(number)
        return Stretch(self.schedule.start(number), self.schedule.start(number + 1))

    def final(self, number: int, as_of: int) -> Stretch:
        """The period's rows whose labels are final when the period `as_of` ends."""
        return replace(self.whole(number), end=self.schedule.final_end(number, as_of))

    def rows_in(self, number: int) -> int:
        return self.table.count([self.whole(number)])

    def digests(self, number: int, labels_as_of: int | None = None) -> Digests:
        """Of a period's rows, or of those whose late labels are final, with the labels."""
        stretch = self.whole(number) if labels_as_of is None else self.final(number, labels_as_of)
        with_labels = labels_as_of is not None or not self.has_late_labels
        key = (stretch.start, stretch.end, with_labels)
        if key not in self._digests:
            digests = dict(self.table.digests(stretch, with_labels=with_labels))
            # A column that is given another role, such as the target's, takes other checks.
            for role, columns in self.table.options.columns_by_option.items():
                digests |= {name: f"{digests[name]} {role}" for name in columns if name in digests}
            self._digests[key] = digests
        return self._digests[key]

    def changed(self, number: int) -> set[str]:
        """The columns in which the period's rows, as they are now, have not been judged."""
        return _changed(self.ledger[number].rows, self.digests(number))

    def changed_labels(self, number: int, as_of: int) -> set[str]:
        standing = self.ledger[number].labels
        # A backfill sees fewer final labels than a later run has judged already.
        latest = max(as_of, standing.judged.as_of) if standing.judged else as_of
        return _changed(standing, self.digests(number, latest))

    def is_due(self, number: int) -> bool:
        """Whether a new judgement of its rows could decide whether they are used."""
        period = self.ledger[number]
        if period.is_rejected and period.rejected_for is None:
            return False
        return _may_change(period.faults, self.changed(number))

    def are_labels_due(self, number: int, as_of: int) -> bool:
        period, final = self.ledger[number], self.final(number, as_of)
        if not self.has_late_labels or period.is_held:
            return False
        least = 1 if final == self.whole(number) else self.least_labels
        if self.table.count([final]) < least:
            return False
        return _may_change(period.label_faults, self.changed_labels(number, as_of))

    def window(self, number: int) -> list[int]:
        """The periods that its reference is drawn from, oldest first, held back or not.

        Where too few of the window's are sound, or have sound labels, older ones are added. So a
        fault never becomes ordinary by lasting, and a mended source passes again.
        """
        schedule, ledger = self.schedule, self.ledger
        periods = list(range(schedule.first_in_window(number), number))
        final_until = schedule.final_until(number)
        matured = [each for each in periods if schedule.start(each + 1) <= final_until]
        # One that is still to be judged is hoped to be sound.
        sound = {
            x
            for x in periods
            if not ledger[x].is_held and (ledger[x].judged_rows or not ledger[x].rows.judged)
        }
        lacking = min(FEWEST_PERIODS, len(periods)) - len(sound)
        labelled = [each for each in matured if each in sound and not ledger[each].label_faults]
        lacking_labels = min(FEWEST_PERIODS, len(matured)) - len(labelled)
        if lacking <= 0 and lacking_labels <= 0:
            return periods
        for earlier in sorted(ledger.periods, reverse=True):
            period = ledger[earlier]
            is_usable = period.judged_rows > 0 and not period.is_held
            if earlier < periods[0] and is_usable and max(lacking, lacking_labels) > 0:
                periods.insert(0, earlier)
                lacking -= 1
                lacking_labels -= not period.label_faults
        return periods

    def reference(self, number: int, as_of: int) -> dict[int, list[Stretch]]:
        """{period: its sound rows} for the window before `number`, with labels as of a run."""
        window, start = self.window(number), self.schedule.window_start(number)
        # Oldest first, so that one read gets them all.
        found = {each: self.stretches(each, as_of) for each in window}
        if window and window[0] == self.schedule.first_in_window(number):
            # The window may begin inside its oldest period.
            found[window[0]] = [replace(x, start=max(x.start, start)) for x in found[window[0]]]
        return {each: parts for each, parts in found.items() if self.table.count(parts)}

    def stretches(self, number: int, as_of: int) -> list[Stretch]:
        """The period's sound rows. Labels that are not final, judged and sound are blank."""
        period = self.ledger[number]
        if period.rows.judged is None or period.is_held:
            return []
        whole = replace(self.whole(number), without=_set_aside(period.rows, period.allowed))
        if not self.has_late_labels:
            return [whole]
        judged, end = period.labels.judged, whole.start
        if judged is not None and not period.label_faults:
            end = self.schedule.final_end(number, min(as_of, judged.as_of))
        without = (*whole.without, *_set_aside(period.labels, period.allowed))
        young = replace(whole, start=end, blank=frozenset({str(self.table.options.target)}))
        return [replace(whole, end=end, without=without), young]

    def training(self, number: int, as_of: int) -> dict[int, list[Stretch]]:
        """{period: the rows to train on}. Only those that have a label are handed over."""
        found = self.reference(number, as_of) | {number: self.stretches(number, as_of)}
        changes = [each for each in self.ledger.changes if each.period <= number]
        dropped = [each.period for each in changes if each.answer.old_rows == "drop"]
        return {
            period: self.without_old_values(
                period, [x for x in parts if not x.blank], number, EMPTIED
            )
            for period, parts in found.items()
            if period >= max(dropped, default=period)
        }

    def without_old_values(
        self, period: int, stretches: Iterable[Stretch], until: int, codes: tuple[str, ...]
    ) -> list[Stretch]:
        """With each column blank that had such a lasting change after that period."""
        options = self.table.options
        columns = {
            column
            for change in self.ledger.changes
            if period < change.period <= until and change.finding.code in codes
            for column in change.finding.columns
        }
        columns -= options.columns - set(options.categorical)
        return [replace(each, blank=each.blank | columns) for each in stretches]

    def options(self, number: int) -> Options:
        """For judging a period: its span, and what earlier answers have taught."""
        options, span = self.table.options, self.schedule.span(number)
        if span is None:
            return options
        since = {
            column: self.schedule.calendar.bound(change.period)
            for change in self.ledger.changes
            if change.period < number
            for column in change.finding.columns or (str(options.time),)
            if column in self.table.columns
        }
        return replace(options, span=span, since=since, episodes=self._episodes(number))

    def _episodes(self, number: int) -> tuple[Reason, ...] | None:
        """The largest finding of each run of periods that was allowed, or came before the gate."""
        earlier = sorted(n for n, x in self.ledger.periods.items() if n < number and x.rows.judged)
        episodes: list[list[Finding]] = []
        last: dict[tuple[str, tuple[str, ...]], tuple[int, list[Finding]]] = {}
        for each in earlier:
            period = self.ledger[each]
            is_before_gate = each < (self.ledger.first or each) and not period.is_rejected
            for found in unanswered(period.rows.findings):
                if is_before_gate or found not in period.faults:
                    before, episode = last.get((found.code, found.columns), (each, []))
                    if before != each - 1:
                        episodes.append(episode := [])
                    episode.append(found)
                    last[found.code, found.columns] = each, episode
        largest = (max(each, key=lambda found: found.size or 0) for each in episodes)
        reasons = tuple(Reason(x.code, "", x.size, columns=x.columns) for x in largest)
        return reasons if earlier else None


def _changed(standing: Standing, now: Digests) -> set[str]:
    before = standing.judged.digests if standing.judged else {}
    return changed_columns(before, now) | standing.outdated


def _may_change(faults: Iterable[Finding], changed: set[str]) -> bool:
    """A fault in columns that are as they were would only be found again."""
    return bool(changed) and all(each.places & changed for each in faults)


def _set_aside(standing: Standing, allowed: Iterable[Finding]) -> tuple[SetAside, ...]:
    if standing.judged is None or not unanswered(standing.findings, allowed, "aside"):
        return ()
    return (standing.judged.set_aside or SetAside(),)
