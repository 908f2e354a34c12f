"""Turn GX's batch, and the `reference=` argument, into sources that `compare` reads.

`incoming` is the batch that GX is validating, and `domain` holds its row condition. A reference
that comes from GX takes that condition too.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import pandas as pd
from great_expectations.core.batch_definition import BatchDefinition
from great_expectations.exceptions.exceptions import NoAvailableBatchesError
from great_expectations.execution_engine import SqlAlchemyExecutionEngine

from shiftguard._core.errors import InputError, SourceError
from shiftguard._sources.table import Table
from shiftguard.gx._arguments import VARIABLE, describe_reference
from shiftguard.gx._spans import Span, date_column, dated_batches, missing_parts, named_parts

_BORROWED_ID = "shiftguard-reference"


def batch_source(engine: Any, domain: Any) -> Any:
    """The batch after its partition and row condition. SQL and Spark stay where they are."""
    records = engine.get_domain_records(domain_kwargs=dict(domain))
    if not isinstance(engine, SqlAlchemyExecutionEngine):
        return records
    import sqlalchemy as sa

    rows = records if isinstance(records, sa.sql.FromClause) else records.subquery()
    return Table(engine.engine, query=sa.select(sa.text("*")).select_from(rows))


def variables(location: str, incoming: Any) -> dict[str, str]:
    """The value of each ${NAME}, from where GX finds those of its own connection strings."""
    names = VARIABLE.findall(location)
    known = incoming.datasource._data_context.config_provider.get_values() if names else {}
    if missing := [name for name in names if name not in known]:
        raise InputError(f"Set {', '.join(missing)} in the environment or config_variables.yml.")
    return {name: str(known[name]) for name in names}


def window_options(incoming: Any) -> dict[str, str]:
    """`time` and `every` as the batch definition has them, where a column cuts its batches."""
    column = date_column(incoming.batch_request)
    return {"time": column, "every": named_parts(incoming.metadata)[-1]} if column else {}


def named_in_context(reference: Mapping[str, Any], incoming: Any, domain: Any) -> Any:
    """The source of a reference that names other batches of the context."""
    try:
        return _named(reference, incoming, domain)
    except NoAvailableBatchesError:
        raise SourceError(f"GX has no rows for {describe_reference(reference)}.") from None
    except LookupError as error:
        raise InputError(f"Cannot find {describe_reference(reference)}: {error}") from None


def _named(reference: Mapping[str, Any], incoming: Any, domain: Any) -> Any:
    definition = _definition(reference, incoming)
    parameters = dict(reference.get("batch_parameters") or {})
    for name in reference.keys() & {"window", "previous"}:
        own = Span.of(incoming.metadata)
        if own is None:
            raise InputError(f"'{name}' needs a yearly, monthly or daily batch definition.")
        if name == "window":
            return _between(own.window_before(reference[name]), definition, domain)
        parameters = _earlier_batch(own, reference[name], definition)
    asset = definition.data_asset
    if missing_parts(parameters, definition) and (span := Span.of(parameters)):
        is_own_source = asset.datasource.name == incoming.datasource.name
        is_own_asset = is_own_source and asset.name == incoming.data_asset.name
        if is_own_asset and span.overlaps(Span.of(incoming.metadata)):
            raise InputError(
                f"The reference, {describe_reference(reference)}, holds the batch itself. Name an "
                "earlier time, or take the rows before the batch, as in {'window': '52W'}."
            )
        known = asset.get_batch_parameters_keys(definition.partitioner)
        if unknown := sorted(parameters.keys() - known):
            raise InputError(f"The reference's batch definition has no parameters {unknown}.")
        return _between(span, definition, domain)
    batch = definition.get_batch(parameters)
    if batch.id == incoming.id and definition.partitioner == incoming.batch_request.partitioner:
        raise InputError(
            "The reference is the batch itself, so the comparison could never fail. With no "
            "batch_parameters GX takes the latest batch; {'previous': 1} takes the one before."
        )
    return _rows(batch, domain)


def _definition(reference: Mapping[str, Any], incoming: Any) -> Any:
    """The batch definition that the reference names, or else one like the incoming batch's."""
    if "batch_definition" in reference:
        sources = incoming.datasource._data_context.data_sources
        source = sources.get(reference.get("data_source", incoming.datasource.name))
        asset = source.get_asset(reference.get("asset", incoming.data_asset.name))
        return asset.get_batch_definition(reference["batch_definition"])
    definition: Any = BatchDefinition(name="own", partitioner=incoming.batch_request.partitioner)
    definition.set_data_asset(incoming.data_asset)
    return definition


def _earlier_batch(own: Span, steps: int, definition: Any) -> dict[str, Any]:
    # Several files may share a date, and count as one batch.
    earlier = {span: each for span, each in dated_batches(definition) if span.start < own.start}
    if len(earlier) < steps:
        raise InputError(f"There are only {len(earlier)} batches before this one to compare with.")
    return list(earlier.values())[-steps]


def _between(span: Span, definition: Any, domain: Any) -> Any:
    """The span's rows. Where batches are files, all the rows of each file that reaches into it."""
    column = date_column(definition)
    asset = definition.data_asset
    if column is None:
        frames = [
            _rows(definition.get_batch(parameters), domain)
            for days, parameters in dated_batches(definition)
            if span.overlaps(days)
        ]
        if not frames:
            raise NoAvailableBatchesError
        if isinstance(frames[0], pd.DataFrame):
            return pd.concat(frames, ignore_index=True)
        return reduce(lambda rows, more: rows.unionByName(more, allowMissingColumns=True), frames)
    whole = _rows(asset.get_batch(asset.build_batch_request()), domain)
    if isinstance(whole, Table):
        import sqlalchemy as sa

        within = span.condition(lambda part: sa.extract(part, sa.column(column)))
        return replace(whole, query=whole.query.where(within))
    from pyspark.sql import functions

    return whole.where(span.condition(lambda part: getattr(functions, part)(column)))


def _rows(batch: Any, domain: Any) -> Any:
    """Shows its engine this batch for a moment, without changing the one that it is validating."""
    engine = batch.data.execution_engine
    loaded = engine.batch_manager.batch_data_cache
    loaded[_BORROWED_ID] = batch.data
    try:
        return batch_source(engine, {**domain, "batch_id": _BORROWED_ID})
    finally:
        del loaded[_BORROWED_ID]
