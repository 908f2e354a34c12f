"""Which stretch of time a run is for. Airflow says so in several ways, which may disagree."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any


@dataclass(frozen=True)
class RunTiming:
    #: The run's place in the history.
    time: datetime
    interval: tuple[datetime, datetime] | None = None
    #: A moment in the period that the run is for, where its interval does not say.
    within: datetime | None = None
    #: The length of every interval, where the schedule fixes it.
    length: timedelta | None = None
    #: False for a run that a person or an Asset began, whose interval may start at any second.
    is_scheduled: bool = True

    @classmethod
    def of(cls, context: Any, *, needs_period: bool) -> RunTiming:
        dag, run = context["dag"], context.get("dag_run")

        def local(moment: datetime | None) -> Any:
            return moment and moment.astimezone(dag.timezone)

        start, end = (local(context.get(f"data_interval_{each}")) for each in ("start", "end"))
        date = local(context.get("logical_date"))
        within = local(context.get("partition_date") or getattr(run, "partition_date", None))
        if not (start and end) and needs_period and not within:
            start, end = _last_interval(dag.timetable, date or local(run.run_after))
        # Airflow 3 takes a manual run's interval from when it was triggered, whatever its date.
        if start and date and date < start:
            within = within or (date if start < end else None)
            start, end = date, date + (end - start)
        kind = getattr(run, "run_type", "scheduled")
        return cls(
            time=within or start or date or local(run.run_after),
            interval=(start, end) if start and end else None,
            within=within,
            length=_fixed_length(dag.timetable),
            is_scheduled=getattr(kind, "value", kind) in ("scheduled", "backfill"),
        )

    @property
    def end(self) -> datetime:
        return self.interval[1] if self.interval else self.time

    @property
    def every(self) -> timedelta | str | None:
        """The data interval's length, as `every=` takes it."""
        if self.length or self.interval is None or self.interval[0] >= self.interval[1]:
            return self.length
        start, end = self.interval
        if (start.day, start.time()) == (end.day, end.time()):  # Months differ in length.
            return f"{12 * (end.year - start.year) + end.month - start.month}M"
        # By the clock on the wall, on which a day lasts 24 hours also when summer time ends.
        first, last = (datetime.combine(each.date(), each.time()) for each in self.interval)
        return last - first


def _setting(timetable: Any, name: str) -> Any:
    """The SDK's timetables have these as fields, and Airflow's own as private attributes."""
    return getattr(timetable, name, None) or getattr(timetable, f"_{name}", None)


def _fixed_length(timetable: Any) -> timedelta | None:
    has_intervals = "DataInterval" in type(timetable).__name__
    length = _setting(timetable, "delta" if has_intervals else "interval")
    return length if isinstance(length, timedelta) else None


def _last_interval(timetable: Any, now: datetime) -> tuple[Any, Any]:
    """For a run that has none: the last interval of a cron schedule that ended by then."""
    expression = _setting(timetable, "expression")
    if "DataInterval" not in type(timetable).__name__ or not expression:
        return None, None
    from croniter import croniter

    ticks = croniter(expression, now.replace(tzinfo=None) + timedelta(seconds=1))
    end, start = (ticks.get_prev(datetime).replace(tzinfo=now.tzinfo) for _ in range(2))
    return start, end
