"""Hold the ledger against the table as it is now: what is sound, and what must be judged first.

Labels may be late, so much here is asked `as_of` a period: as things stood when that one ended.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from shiftguard._compare.policy.policy import Policy
from shiftguard._core.options import LEAST_ROWS
from shiftguard._core.results.faults import FEWEST_PERIODS
from shiftguard._gate.findings import Finding, unanswered
from shiftguard._gate.ledger import Ledger, Standing
from shiftguard._gate.memory import Digests, SetAside
from shiftguard._gate.table import Stretch, TableView

#: After such a lasting change, a column has no values, or none that compare with its old ones.
EMPTIED = ("missing_column", "all_null")
NEW_FORM = (*EMPTIED, "type_changed")


@dataclass(eq=False)
class LivePeriod:
    """A period's rows in the table, beside its `record` in the ledger."""

    number: int
    table: TableView
    ledger: Ledger
    policy: Policy
    #: Whether what is remembered of it may quote the data.
    values: bool = True
    #: The periods of one table share this, so that there is one object for each.
    _known: dict[int, LivePeriod] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.schedule, self.record = self.table.schedule, self.ledger[self.number]
        self.name = self.schedule.name(self.number)
        self.has_late_labels = self.schedule.label_delay is not None
        self._known[self.number] = self

    def __lt__(self, other: LivePeriod) -> bool:
        return self.number < other.number

    def at(self, number: int) -> LivePeriod:
        """Another period of the same table."""
        return self._known.get(number) or replace(self, number=number)

    @cached_property
    def whole(self) -> Stretch:
        """The first use reads the table back to here, so go through periods oldest first."""
        self.table.prepare(self.number)
        return Stretch(self.schedule.start(self.number), self.schedule.start(self.number + 1))

    @cached_property
    def rows(self) -> int:
        return self.table.count([self.whole])

    def final(self, as_of: int) -> Stretch:
        """Its rows whose labels are final."""
        final_until = self.schedule.final_until(as_of)
        return replace(self.whole, end=max(self.whole.start, min(self.whole.end, final_until)))

    def matures(self, as_of: int) -> bool:
        """Whether some of its late labels become final with just that period."""
        return self.has_late_labels and self.final(as_of) != self.final(as_of - 1)

    @cached_property
    def digests(self) -> Digests:
        """Late labels are no part of these."""
        return self.table.digests(self.whole, with_labels=not self.has_late_labels)

    def label_digests(self, as_of: int) -> Digests:
        """Of the rows whose late labels are final, with those labels."""
        return self.table.digests(self.final(as_of), with_labels=True)

    @property
    def changed(self) -> set[str]:
        """The columns in which its rows, as they are now, have not been judged."""
        return self.record.rows.unjudged(self.digests)

    def changed_labels(self, as_of: int) -> set[str]:
        labels = self.record.labels
        # A backfill sees fewer final labels than a later run has judged already.
        latest = max(as_of, labels.judged.as_of) if labels.judged else as_of
        return labels.unjudged(self.label_digests(latest))

    @property
    def is_due(self) -> bool:
        """Whether a new judgement of its rows could decide whether they are used."""
        is_out_for_good = self.record.is_rejected and self.record.rejected_for is None
        return not is_out_for_good and _may_change(self.record.faults, self.changed)

    def has_labels_to_judge(self, as_of: int) -> bool:
        """A few late labels wait for more, unless they are all that the period will have."""
        final = self.final(as_of)
        least = 1 if final == self.whole else max(self.policy.min_rows, LEAST_ROWS)
        is_in_use = self.has_late_labels and not self.record.is_held
        return is_in_use and self.table.count([final]) >= least

    def are_labels_due(self, as_of: int) -> bool:
        if not self.has_labels_to_judge(as_of):
            return False
        return _may_change(self.record.label_faults, self.changed_labels(as_of))

    @cached_property
    def usual_window(self) -> list[LivePeriod]:
        return list(map(self.at, range(self.schedule.first_in_window(self.number), self.number)))

    @property
    def window(self) -> list[LivePeriod]:
        """The periods that its reference is drawn from, oldest first, held back or not.

        Where too few of the usual ones are sound, or have sound labels, older ones are added. So a
        fault never becomes ordinary by lasting, and a mended source passes again.
        """
        usual = self.usual_window
        final_until = self.schedule.final_until(self.number)
        matured = [x for x in usual if self.schedule.start(x.number + 1) <= final_until]
        # One that is still to be judged is hoped to be sound.
        unjudged = {x for x in usual if not (x.record.rows.judged or x.record.is_rejected)}
        sound = unjudged.union(x for x in usual if x.record.is_usable)
        labelled = [x for x in matured if x in sound and not x.record.label_faults]
        lacking = min(FEWEST_PERIODS, len(usual)) - len(sound)
        lacking_labels = min(FEWEST_PERIODS, len(matured)) - len(labelled)
        older: list[LivePeriod] = []
        for number, record in sorted(self.ledger.periods.items(), reverse=True):
            if max(lacking, lacking_labels) <= 0:
                break
            if number < usual[0].number and record.is_usable:
                older.insert(0, self.at(number))
                lacking -= 1
                lacking_labels -= not record.label_faults
        return older + usual

    @property
    def with_window(self) -> list[LivePeriod]:
        return [*self.window, self]

    def sound_rows(self, as_of: int) -> list[Stretch]:
        """Labels that are not final, judged and sound are blank."""
        record = self.record
        if record.rows.judged is None or record.is_held:
            return []
        whole = replace(self.whole, without=self._set_aside(record.rows))
        if not self.has_late_labels:
            return [whole]
        judged, end = record.labels.judged, whole.start
        if judged is not None and not record.label_faults:
            end = self.final(min(as_of, judged.as_of)).end
        labelled = replace(whole, end=end, without=whole.without + self._set_aside(record.labels))
        return [labelled, replace(whole, start=end, blank={self.table.target})]

    def sound_window(self, as_of: int) -> dict[LivePeriod, list[Stretch]]:
        """The sound rows of each period of its window that has any."""
        window = self.window
        found = {each: each.sound_rows(as_of) for each in window}
        if window == self.usual_window:  # It may begin inside its oldest period.
            start = self.schedule.window_start(self.number)
            for oldest in window[:1]:
                found[oldest] = [replace(x, start=max(x.start, start)) for x in found[oldest]]
        return {each: parts for each, parts in found.items() if self.table.count(parts)}

    def reference(self, as_of: int) -> list[Stretch]:
        """The rows that it is compared with."""
        if self.schedule.window is None:
            return [Stretch(0, self.schedule.start(0))]
        return self.without_old_values(self.sound_window(as_of), NEW_FORM)

    def without_old_values(
        self, periods: dict[LivePeriod, list[Stretch]], codes: Iterable[str]
    ) -> list[Stretch]:
        """Their rows, with each column blank that has had such a lasting change since."""
        options, stretches = self.table.options, []
        needed = options.columns - set(options.categorical)
        changes = [x for x in self.ledger.changes_until(self.number) if x.finding.code in codes]
        for period, parts in periods.items():
            later = [each.finding for each in changes if each.period > period.number]
            blank = {name for each in later for name in each.columns} - needed
            stretches += [replace(each, blank=blank.union(each.blank)) for each in parts]
        return stretches

    def _set_aside(self, standing: Standing) -> tuple[SetAside, ...]:
        if standing.judged and unanswered(standing.findings, self.record.allowed, "aside"):
            return (standing.judged.set_aside or SetAside(),)
        return ()


def _may_change(faults: Iterable[Finding], changed: set[str]) -> bool:
    """A fault in columns that are as they were would only be found again."""
    return bool(changed) and all(each.places & changed for each in faults)
