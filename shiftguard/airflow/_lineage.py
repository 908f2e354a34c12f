"""What a check tells OpenLineage: its two tables, its outputs, and its verdict as assertions.

Only Airflow's OpenLineage provider calls this, so its packages are there when it is imported.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import attrs
from airflow.providers.openlineage.extractors import OperatorLineage
from airflow.providers.openlineage.sqlparser import SQLParser
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import data_quality_assertions_dataset as quality

from shiftguard._core.files import shown
from shiftguard._core.results.verdict import Action
from shiftguard._sources.opening import names_database
from shiftguard._sources.snapshots import split_wanted
from shiftguard._sources.table import parse_table
from shiftguard.airflow._connections import connection_and_hook
from shiftguard.airflow._locations import is_path, is_sql_table, reveal, without_conn_id

#: A dataset's namespace and name, by OpenLineage's naming conventions.
Name = tuple[str, str]


def lineage(gate: str, reference: Any, incoming: Any, summary: Mapping[str, Any] | None) -> Any:
    """`summary` is the check's XCom, or None where it has no result yet."""
    facets: dict[str, Any] = {}
    outputs = []
    if summary is not None:
        checked = quality.DataQualityAssertionsDatasetFacet(list(_assertions(summary)))
        facets = {"dataQualityAssertions": checked}
        files = (each for kind, each in summary["outputs"].items() if each and kind != "folder")
        outputs = [OutputDataset(*_file(each)) for each in files]
    # A frame has no name of its own, and the assertions need a dataset to be about.
    batches = _names(incoming) or [("shiftguard", f"{gate}.incoming")]
    inputs = [InputDataset(*name) for name in _names(reference) if name not in batches]
    inputs += [InputDataset(*name, facets=facets) for name in batches]
    return OperatorLineage(inputs=inputs, outputs=outputs)


def _assertions(summary: Mapping[str, Any]) -> Iterator[Any]:
    """One for the gate as a whole, then one for each column of each reason to act."""
    verdict, fail_on = summary["verdict"], summary["metadata"]["fail_on"]
    stops = Action(verdict["action"]).reaches(fail_on)
    yield _assertion("shiftguard", not stops, severity="error", actual=verdict["action"])
    for reason in verdict["reasons"]:
        for column in reason["columns"] or [None]:
            yield _assertion(
                reason["code"],
                reason["action"] == Action.PASS,
                column=column,
                severity="error" if Action(reason["action"]).reaches(fail_on) else "warn",
                description=reason["message"],
                actual=reason["observed"],
                expected=reason["limit"],
            )


def _assertion(name: str, success: bool, **details: Any) -> Any:
    known = attrs.fields_dict(quality.Assertion)  # Older clients know only `column`.
    given: dict[str, Any] = {k: str(v) for k, v in details.items() if v is not None}
    return quality.Assertion(name, success, **{key: given[key] for key in given.keys() & known})


def _names(table: Any) -> list[Name]:
    table = reveal(table)
    if is_sql_table(table):
        return _behind_connection(table)
    if isinstance(table, str) and "#" in table and names_database(table):
        sql = parse_table(table)
        url = urlsplit(str(sql))  # Which has no credentials.
        schema = "public" if url.scheme.startswith("postgres") else None
        namespace = (
            f"{url.scheme.partition('+')[0].replace('postgresql', 'postgres')}://{url.netloc}"
        )
        return _tables(namespace, url.path.lstrip("/"), schema, sql.table, sql.query)
    return [_file(table)] if is_path(table) else []


def _file(location: Any) -> Name:
    """A version names the same dataset."""
    text = without_conn_id(split_wanted(shown(location))[0]).removeprefix("file://")
    if "://" not in text:
        return "file", str(Path(text).absolute())
    url = urlsplit(text)
    host = url.netloc.rpartition("@")[2] if url.password else url.netloc
    return f"{url.scheme}://{host}", url.path.lstrip("/")


def _behind_connection(table: Mapping[str, Any]) -> list[Name]:
    connection, hook = connection_and_hook(table["conn_id"])
    if info := hook.get_openlineage_database_info(connection):
        namespace = SQLParser.create_namespace(info)
        database = info.database
    else:
        namespace, database = f"{connection.conn_type}://{connection.host}", connection.schema
    schema = hook.get_openlineage_default_schema()
    return _tables(namespace, database, schema, table.get("table"), table.get("query"))


def _tables(
    namespace: str, database: str | None, schema: str | None, table: Any, query: str | None
) -> list[Name]:
    """The table, or those that the query reads, each as database.schema.table."""
    if query is None:
        found = [table.split(".") if isinstance(table, str) else list(table)]
    else:
        parsed = SQLParser().parse(query)
        found = [each.qualified_name.split(".") for each in parsed.in_tables] if parsed else []
    whole = ([*(database, schema)[: max(3 - len(parts), 0)], *parts] for parts in found)
    return [(namespace, ".".join(filter(None, parts))) for parts in whole]
