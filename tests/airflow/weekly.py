"""Lives through weeks of a gate on one table, as the person on call, and notes what was trained on.

The DAG is deployed/bookings.py. The benchmarks run a year of it, and test_scheduler.py a few weeks.
"""

import json
from dataclasses import dataclass
from urllib.parse import quote

import numpy as np
import pandas as pd
from sqlalchemy import create_engine, text

WEEK = pd.Timedelta(days=7)
WEEKS_TO_A_LABEL = 3


@dataclass(frozen=True)
class Story:
    """What happens to the table, by the number of the week. The gate's first run is week 0."""

    first_monday: pd.Timestamp
    weeks: int
    #: A fifth of `adr` is -9999.
    fault: range
    #: So is 2% of `lead_time`.
    few_bad_rows: int
    #: From then on, 30% of the rows have a new `meal`.
    new_meal: int
    inverted_labels: int
    #: A week before the first run in which a fifth of `adr` is -9999.
    early_fault: int | None = None
    #: In this week, `lead_time` of the week three before it is set to -9999 in place.
    rewrite: int | None = None
    #: In this week a full refresh empties `adr`, and the next one mends it.
    refresh: int | None = None

    def monday(self, week):
        return f"{self.first_monday + week * WEEK:%F}"

    @property
    def updates(self):
        """{a week's Monday: what is done to the table after its load}"""
        updates = {}
        if self.rewrite is not None:
            first, end = (self.monday(self.rewrite - weeks) for weeks in (3, 2))
            where = f"arrival_date >= '{first}' AND arrival_date < '{end}'"
            updates[self.monday(self.rewrite)] = (
                f"UPDATE bookings SET lead_time = -9999 WHERE {where}"
            )
        if self.refresh is not None:
            updates[self.monday(self.refresh)] = "UPDATE bookings SET adr = NULL"
            mend = "UPDATE bookings SET adr = a.adr FROM arrivals a WHERE a.id = bookings.id"
            updates[self.monday(self.refresh + 1)] = mend
        return updates

    @property
    def environment(self):
        last = self.first_monday + (self.weeks - 1) * WEEK
        return {
            "TEST_FIRST_WEEK": f"{self.first_monday:%F}T00:00+00:00",
            "TEST_LAST_WEEK": f"{last:%F}T00:00+00:00",
            "TEST_UPDATES": json.dumps(self.updates),
        }

    def told(self, bookings, seed=0):
        """The rows as they will be loaded, each with its `week` and whether it `is_faulty`."""
        rows = bookings.reset_index(drop=True)
        week = (rows.arrival_date - self.first_monday) // WEEK
        chance, other_chance = np.random.default_rng(seed).random((2, len(rows)))
        broken = week.isin([*self.fault, self.early_fault]) & (chance < 0.2)
        stray = week.eq(self.few_bad_rows) & (chance < 0.02)
        inverted = week.eq(self.inverted_labels)
        return rows.assign(
            id=rows.index,
            adr=rows.adr.mask(broken, -9999),
            lead_time=rows.lead_time.mask(stray, -9999),
            meal=rows.meal.mask((week >= self.new_meal) & (other_chance < 0.3), "all inclusive"),
            is_canceled=rows.is_canceled.mask(inverted, 1 - rows.is_canceled),
            week=week,
            is_faulty=broken | stray | inverted,
        )

    def answer(self, week):
        """What a person who knows the truth answers, if this week asks."""
        if week in (*self.fault, self.refresh, self.inverted_labels + WEEKS_TO_A_LABEL):
            return "Reject"
        return "Allow from now on" if week == self.new_meal else "Allow"


def stage(url, rows, story):
    """Create `bookings` as it is before the first run, and the tables that the DAG loads from."""
    engine = create_engine(url)
    table = rows.drop(columns=["week", "is_faulty"]).astype({"is_canceled": "Int64"})
    table["arrival_date"] = table.arrival_date.dt.date
    unlabelled = table.assign(is_canceled=table.is_canceled.where(rows.week < -WEEKS_TO_A_LABEL))
    outcomes = table[["id", "is_canceled"]].rename(columns={"is_canceled": "label"})
    with engine.begin() as connection:
        unlabelled.to_sql("arrivals", connection, index=False)
        outcomes[rows.week >= -WEEKS_TO_A_LABEL].to_sql("outcomes", connection, index=False)
        past = f"SELECT * FROM arrivals WHERE arrival_date < '{story.first_monday:%F}'"
        connection.execute(text(f"CREATE TABLE bookings AS {past}"))
        connection.execute(text("CREATE INDEX ON bookings (arrival_date)"))
    engine.dispose()


def live_through(airflow, story, rows, scratch, answer_with=None):
    """Switch the DAG on, and answer it. Yields what happened in each week, as the week ends."""
    airflow.call("dags/bookings", "PATCH", is_paused=False)
    for week in range(story.weeks):
        monday = story.first_monday + week * WEEK
        run, answer = _run_of(airflow, monday), None
        if airflow.settled(run, "check") in airflow.WAITS:
            answer = story.answer(week)
            (answer_with or airflow.answer)(run, "check", answer)
        state = airflow.finished(run)
        summary = airflow.xcom(run, "check")
        file = scratch / f"trained-{monday:%F}.parquet"
        handed = pd.read_parquet(file) if file.exists() else rows[:0]
        trained = rows.loc[handed.id]
        is_rewritten = (handed.lead_time.eq(-9999) | handed.adr.isna()).to_numpy()
        yield {
            "week": week,
            "state": state,
            "action": summary["verdict"]["action"],
            "cause": summary["verdict"]["reasons"][0]["message"],
            "answer": answer,
            "trained": len(trained),
            "faulty": int((trained.is_faulty | is_rewritten).sum()),
            "unripe": int((trained.week > week - WEEKS_TO_A_LABEL).sum()),
            "weeks_trained": set(trained.week),
        }


def _run_of(airflow, monday):
    date = quote(f"{monday:%F}T00:00:00Z")
    query = f"dags/bookings/dagRuns?logical_date_gte={date}&logical_date_lte={date}"
    return airflow.wait_for(lambda: airflow.call(query)["dag_runs"])[0]
