"""Store a frame on an engine, and run a rule there. Rows are known by their column `row`.

The columns named as `singles` are stored as float32.
"""

import itertools

import pandas as pd
import sqlalchemy

import shiftguard as sg
from shiftguard._sources.spark import backticked

_TABLES = itertools.count()


class Database:
    def __init__(self, url):
        self.engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.pool.NullPool)

    def store(self, rows, singles=("weight",)):
        name, dialect = f"rules_{next(_TABLES)}", self.engine.dialect.name
        rows = rows.astype(dict.fromkeys(singles, "float32")) if dialect == "sqlite" else rows
        single = sqlalchemy.FLOAT if dialect == "mysql" else sqlalchemy.REAL
        double = sqlalchemy.Float(53)
        kinds = {"f": double, "i": sqlalchemy.BigInteger, "M": sqlalchemy.DateTime}
        types = {n: kinds.get(kind.kind, sqlalchemy.Text) for n, kind in rows.dtypes.items()}
        columns = [
            sqlalchemy.Column(*each) for each in (types | dict.fromkeys(singles, single)).items()
        ]
        table = sqlalchemy.Table(name, sqlalchemy.MetaData(), *columns)
        cells = rows.astype(object).where(rows.notna(), None)
        if dialect in ("postgresql", "duckdb"):  # Every other null is a NaN.
            numbers = rows.select_dtypes("float").columns
            cells.loc[rows.row % 2 == 0, numbers] = rows[numbers]
        with self.engine.begin() as connection:
            table.create(connection)
            connection.execute(table.insert(), cells.to_dict("records"))
        return sg.Table(self.engine, table=name)

    def selected(self, table, rule):
        name = self.engine.dialect.identifier_preparer.quote_identifier("row")
        with self.engine.connect() as connection:
            cursor = connection.connection.cursor()
            cursor.execute(f"SELECT {name} FROM {table.table} WHERE {rule}")
            return {row for (row,) in cursor.fetchall()}

    def marked(self, report, mask):
        return set(report.incoming_keys[mask.to_numpy()])


class Spark:
    def __init__(self, session):
        self.session = session

    def store(self, rows, singles=("weight",)):
        rows = rows.astype(dict.fromkeys(singles, "float32"))
        kinds = {"f": "double", "i": "long", "M": "timestamp_ntz"}
        types = {n: kinds.get(kind.kind, "string") for n, kind in rows.dtypes.items()}
        schema = ", ".join(
            f"{backticked(n)} {kind}"
            for n, kind in (types | dict.fromkeys(singles, "float")).items()
        )
        cells = rows.astype(object).where(rows.notna(), None)
        numbers = rows.select_dtypes("float").columns
        cells.loc[rows.row % 2 == 0, numbers] = rows[numbers]
        records = [
            [cell.to_pydatetime() if isinstance(cell, pd.Timestamp) else cell for cell in row]
            for row in cells.itertuples(index=False)
        ]
        return self.session.createDataFrame(records, schema).coalesce(1).cache()

    def selected(self, table, rule):
        table.createOrReplaceTempView("batch")
        return {
            row[0] for row in self.session.sql(f"SELECT `row` FROM batch WHERE {rule}").collect()
        }

    def marked(self, report, mask):
        return {row[0] for row in mask.where(mask.columns[-1]).select("row").collect()}
