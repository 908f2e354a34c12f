"""Turn GX's batch, and the `reference=` argument, into sources that `compare` reads.

A reference is stored in the suite and in every result, so it is plain JSON and holds no secret.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

from great_expectations.core.batch_definition import BatchDefinition
from great_expectations.exceptions.exceptions import NoAvailableBatchesError
from great_expectations.execution_engine import SqlAlchemyExecutionEngine

from shiftguard._core.errors import InputError, SourceError
from shiftguard._core.files import redact, shown
from shiftguard._sources.table import Table
from shiftguard.gx import _spans
from shiftguard.gx._spans import Span

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_BATCH_KEYS = ("data_source", "asset", "batch_definition", "batch_parameters", "previous", "window")
_BORROWED_ID = "shiftguard-reference"


def storable_location(name: str, location: str | os.PathLike[str]) -> str:
    text = os.fspath(location) if not hasattr(location, "fs") else str(location)
    masked = _VARIABLE.sub("***", text)
    if redact(masked) != masked:
        advice = (
            "Write ${NAME} in its place, and set NAME in the environment or config_variables.yml."
            if name == "reference"
            else "Leave it to the storage's own settings, such as its environment variables."
        )
        raise InputError(
            f"{name}={shown(text)!r} holds a password, which GX would save in the suite and in "
            f"every result. {advice}"
        )
    return text


def storable_reference(reference: Any) -> str | dict[str, Any]:
    if isinstance(reference, str | os.PathLike) and str(reference):
        return storable_location("reference", reference)
    if isinstance(reference, BatchDefinition):
        asset = reference.data_asset
        names = asset.datasource.name, asset.name, reference.name
        return dict(zip(_BATCH_KEYS, names, strict=False))
    if not isinstance(reference, Mapping) or not reference:
        raise InputError(
            "reference must be something that a suite can store: a path, a URL, a batch "
            f"definition or a dict that names a batch, not this {type(reference).__name__}. "
            "Save a frame as Parquet first; write SQL as 'postgresql://host/db#table'."
        )
    if unknown := [key for key in reference if key not in _BATCH_KEYS]:
        raise InputError(f"reference has unknown keys {unknown}. Use: {', '.join(_BATCH_KEYS)}.")
    if "window" in reference:
        if len(reference) > 1:
            raise InputError("'window' stands alone, as in {'window': '52W'}.")
        window = reference["window"]
        _spans.window_length(window)
        return {"window": f"{window.days}D" if isinstance(window, timedelta) else window}
    if "previous" in reference:
        steps = reference["previous"]
        if len(reference) > 1 or not isinstance(steps, int) or steps < 1:
            raise InputError("'previous' stands alone and counts from 1, as in {'previous': 1}.")
    elif "batch_definition" not in reference and set(reference) != {"batch_parameters"}:
        raise InputError("A reference in another asset needs its 'batch_definition' named.")
    return dict(reference)


def describe_reference(reference: Any) -> str:
    if not isinstance(reference, Mapping):
        return str(reference)
    if window := reference.get("window"):
        return f"the {window} before the batch"
    if steps := reference.get("previous"):
        return "the previous batch" if steps == 1 else f"the batch {steps} before this one"
    names = " / ".join(str(reference[key]) for key in _BATCH_KEYS[:3] if key in reference)
    chosen = ", ".join(f"{k} {v}" for k, v in (reference.get("batch_parameters") or {}).items())
    return f"{names} ({chosen})" if names and chosen else names or f"the batch of {chosen}"


def batch_source(engine: Any, domain: Mapping[str, Any]) -> Any:
    """The batch after its partition and row condition. SQL and Spark stay where they are."""
    records = engine.get_domain_records(domain_kwargs=dict(domain))
    if not isinstance(engine, SqlAlchemyExecutionEngine):
        return records
    import sqlalchemy as sa

    rows = records if isinstance(records, sa.sql.FromClause) else records.subquery()
    return Table(engine.engine, query=sa.select(sa.text("*")).select_from(rows))


def reference_source(reference: Any, engine: Any, domain: Mapping[str, Any]) -> Any:
    """The reference as a source. One that comes from GX takes the batch's row condition."""
    if isinstance(reference, str):
        values = variables(reference, engine, domain)
        return _VARIABLE.sub(lambda found: values[found[1]], reference)
    try:
        return _from_context(reference, _current_batch(engine, domain), domain)
    except NoAvailableBatchesError:
        raise SourceError(f"GX has no rows for {describe_reference(reference)}.") from None
    except LookupError as error:
        raise InputError(f"Cannot find {describe_reference(reference)}: {error}") from None


def window_options(reference: Any, engine: Any, domain: Mapping[str, Any]) -> dict[str, str]:
    """`time` and `every` as the batch definition has them, for a window that a column cuts."""
    if not (isinstance(reference, Mapping) and "window" in reference):
        return {}
    batch = _current_batch(engine, domain)
    if (column := _spans.date_column(batch.batch_request.partitioner)) is None:
        return {}
    return {"time": column, "every": _spans.named_parts(batch.metadata)[-1]}


def variables(location: str, engine: Any, domain: Mapping[str, Any]) -> dict[str, str]:
    """The value of each ${NAME}, from where GX finds those of its own connection strings."""
    if not (names := _VARIABLE.findall(location)):
        return {}
    known = _context(_current_batch(engine, domain)).config_provider.get_values()
    if missing := [name for name in names if name not in known]:
        raise InputError(f"Set {', '.join(missing)} in the environment or config_variables.yml.")
    return {name: str(known[name]) for name in names}


def _current_batch(engine: Any, domain: Mapping[str, Any]) -> Any:
    return engine.batch_manager.batch_cache[domain["batch_id"]]


def _context(batch: Any) -> Any:
    return batch.datasource._data_context


def _from_context(reference: Mapping[str, Any], incoming: Any, domain: Mapping[str, Any]) -> Any:
    asset, partitioner = incoming.data_asset, incoming.batch_request.partitioner
    parameters = dict(reference.get("batch_parameters") or {})
    if "batch_definition" in reference:
        source_name = reference.get("data_source", incoming.datasource.name)
        source = _context(incoming).data_sources.get(source_name)
        asset = source.get_asset(reference.get("asset", asset.name))
        partitioner = asset.get_batch_definition(reference["batch_definition"]).partitioner
    for name in reference.keys() & {"window", "previous"}:
        if (own := Span.of(incoming.metadata)) is None:
            raise InputError(f"'{name}' needs a yearly, monthly or daily batch definition.")
        if name == "window":
            return _between(own.window_before(reference[name]), asset, partitioner, domain)
        parameters = _earlier_batch(own, reference[name], asset, partitioner)
    if _spans.missing_parts(parameters, asset, partitioner) and (span := Span.of(parameters)):
        if _name(asset) == _name(incoming.data_asset) and span.overlaps(Span.of(incoming.metadata)):
            raise InputError(
                f"The reference, {describe_reference(reference)}, holds the batch itself. Name an "
                "earlier time, or take the rows before the batch, as in {'window': '52W'}."
            )
        if unknown := sorted(set(parameters) - set(asset.get_batch_parameters_keys(partitioner))):
            raise InputError(f"The reference's batch definition has no parameters {unknown}.")
        return _between(span, asset, partitioner, domain)
    batch = asset.get_batch(asset.build_batch_request(parameters, partitioner=partitioner))
    if batch.id == incoming.id and partitioner == incoming.batch_request.partitioner:
        raise InputError(
            "The reference is the batch itself, so the comparison could never fail. With no "
            "batch_parameters GX takes the latest batch; {'previous': 1} takes the one before."
        )
    return _rows(batch, domain)


def _name(asset: Any) -> tuple[str, str]:
    return asset.datasource.name, asset.name


def _earlier_batch(own: Span, steps: int, asset: Any, partitioner: Any) -> dict[str, Any]:
    batches = _spans.dated_batches(asset, partitioner)
    earlier = list({span: each for span, each in batches if span.start < own.start}.values())
    if len(earlier) < steps:
        raise InputError(f"There are only {len(earlier)} batches before this one to compare with.")
    return earlier[-steps]


def _between(span: Span, asset: Any, partitioner: Any, domain: Mapping[str, Any]) -> Any:
    """The span's rows. Where batches are files, all the rows of each file that reaches into it."""
    if (column := _spans.date_column(partitioner)) is None:
        requests = [
            asset.build_batch_request(parameters, partitioner=partitioner)
            for days, parameters in _spans.dated_batches(asset, partitioner)
            if span.overlaps(days)
        ]
        if not requests:
            raise NoAvailableBatchesError
        return _spans.stacked([_rows(asset.get_batch(each), domain) for each in requests])
    whole = _rows(asset.get_batch(asset.build_batch_request()), domain)
    if isinstance(whole, Table):
        import sqlalchemy as sa

        within = span.condition(lambda part: sa.extract(part, sa.column(column)))
        return replace(whole, query=whole.query.where(within))
    from pyspark.sql import functions

    return whole.where(span.condition(lambda part: getattr(functions, part)(column)))


def _rows(batch: Any, domain: Mapping[str, Any]) -> Any:
    with _borrowed(batch.data.execution_engine, batch.data) as owner:
        return batch_source(owner, {**domain, "batch_id": _BORROWED_ID})


@contextmanager
def _borrowed(engine: Any, data: Any) -> Iterator[Any]:
    """Show an engine another batch, without changing the one that it is validating."""
    loaded = engine.batch_manager.batch_data_cache
    loaded[_BORROWED_ID] = data
    try:
        yield engine
    finally:
        del loaded[_BORROWED_ID]
