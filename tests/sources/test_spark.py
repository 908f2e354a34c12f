import os
import pickle
import uuid
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shiftguard as sg
from shiftguard._sources.opening import open_source
from shiftguard._sources.spark import collected
from shiftguard._table.reading.frames import read_frame
from tests.sources.samples import customers
from tests.sources.stores import by_key

REFERENCE = customers(4000, seed=1)
REFERENCE["image.vector"] = list(np.random.default_rng(1).normal(size=(4000, 3)))
INCOMING = customers(3000, seed=2, older=0.6)
INCOMING["image.vector"] = list(np.random.default_rng(2).normal(size=(3000, 3)))
INCOMING.loc[:149, "city"] = "Oslo"


def on_spark(spark, frame):
    """Through a file, since Spark 3.5 takes no Arrow table."""
    path = f"{spark.conf.get('spark.sql.warehouse.dir').removeprefix('file:')}-{uuid.uuid4().hex}"
    os.mkdir(path)  # noqa: PTH102
    for half in (0, 1):
        rows = pa.Table.from_pandas(frame[half::2], preserve_index=False)
        pq.write_table(rows, f"{path}/{half}.parquet", coerce_timestamps="us")
    return spark.read.parquet(path)


def column(frame, name):
    return collected(frame.select("customer", name)).sort_by("customer")[name].to_numpy()


@contextmanager
def driver_watched(frame):
    """Gives the most bytes that one action brought to the driver, as a list of one."""
    most = [0]
    with pytest.MonkeyPatch.context() as patch:
        for name in ("collect", "toLocalIterator"):

            def spy(frame, fetch=getattr(type(frame), name)):  # noqa: B008
                rows = list(fetch(frame))
                most[0] = max(most[0], len(pickle.dumps(rows)))
                return rows

            patch.setattr(type(frame), name, spy)
        yield most


def test_executors_give_the_weights_and_flags_that_one_process_would(spark, tmp_path):
    reference, incoming = on_spark(spark, REFERENCE), on_spark(spark, INCOMING)
    with driver_watched(reference) as most:
        report = sg.compare(reference, incoming, key="customer", max_rows=1000)
    assert 0 < most[0] < pa.table(REFERENCE).nbytes / 2

    local = sg.compare(REFERENCE, INCOMING, key="customer", max_rows=1000)
    weights = report.weights.sample_weight
    assert report.verdict.action == local.verdict.action == "block"
    assert weights.columns == [*REFERENCE.columns, "sample_weight", "training_weight"]
    assert report.support.unsupported_fraction == local.support.unsupported_fraction
    np.testing.assert_allclose(column(weights, "sample_weight"), local.weights.sample_weight, 1e-5)

    report.save(tmp_path)
    saved = sg.Report.load(tmp_path)
    assert set(saved.incoming_keys[saved.support.unsupported]) == set(INCOMING.customer[:150])

    with driver_watched(reference) as most:
        places = report.save(tmp_path, parts=True)
    assert most == [0]
    assert len(pd.read_parquet(places["weights"])) == 4000
    assert not (tmp_path / "weights.parquet").exists()
    in_parts = sg.Report.load(tmp_path)
    pd.testing.assert_series_equal(by_key(in_parts), by_key(saved))
    assert set(in_parts.incoming_keys[in_parts.support.unsupported]) == set(INCOMING.customer[:150])

    before = set(tmp_path.iterdir())
    with pytest.raises(sg.InputError, match="key="):
        replace(report, reference_keys=None).save(tmp_path, parts=True)
    assert set(tmp_path.iterdir()) == before
    local.save(tmp_path)
    assert not list(tmp_path.glob("parts*"))


def test_the_executors_are_processes_of_their_own(spark):
    def parent(batches):
        yield pa.record_batch({"pid": [os.getppid()]})

    pids = spark.range(8, numPartitions=8).mapInArrow(parent, "pid long").collect()
    assert len({row.pid for row in pids} - {os.getpid()}) == 2


def test_a_small_spark_frame_meets_a_csv_and_still_gets_a_spark_frame(spark, tmp_path):
    reference, incoming = (
        REFERENCE.drop(columns="image.vector"),
        INCOMING.drop(columns="image.vector"),
    )
    reference.rename(columns=str.upper).to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    support = sg.measure_support(tmp_path / "a.csv", on_spark(spark, incoming), key="customer")
    assert column(support.unsupported, "unsupported").tolist() == list(incoming.city == "Oslo")


def test_spark_ml_vectors_are_vectors(spark):
    from pyspark.ml.linalg import Vectors

    vectors = spark.createDataFrame([(Vectors.sparse(3, {1: 2.0}),)], ["a.b"])
    assert [list(cell) for cell in read_frame(vectors)["a.b"]] == [[0, 2, 0]]


def test_intervals_of_months_can_be_ignored_or_compared(spark):
    # PySpark 3 cannot even list the columns of a frame that holds a calendar interval.
    span = "make_ym_interval(1, 2)" if spark.version < "4" else "make_interval(1, 2, 3)"
    frame = spark.range(300, numPartitions=1).selectExpr(
        "sin(id) AS x", "make_ym_interval(1, int(id % 3)) AS term", f"{span} AS span"
    )
    batch = pd.DataFrame({"x": np.sin(np.arange(300)), "term": 12 + np.arange(300) % 3})
    report = sg.compare(frame, batch, ignore="span")
    assert report.verdict.action == "pass"
    assert set(report.shift.importances) == {"x", "term"}
    assert report.weights.sample_weight.schema["term"].dataType == frame.schema["term"].dataType


def test_an_empty_spark_frame_blocks(spark):
    report = sg.compare(REFERENCE, on_spark(spark, INCOMING).limit(0))
    assert (report.verdict.action, report.incoming_rows) == ("block", 0)


def test_a_stream_is_refused(spark):
    with pytest.raises(sg.InputError, match="foreachBatch"):
        sg.compare(REFERENCE, spark.readStream.format("rate").load())


def test_a_variant_is_read_as_json_and_comes_back_as_it_was(spark):
    if spark.version < "4":
        pytest.skip("Spark 3 has no variants")
    frame = spark.sql("""SELECT parse_json('{"a":1}') AS v, array(parse_json('true')) AS vs""")
    source = open_source(frame)
    assert list(read_frame(source).iloc[0]) == ['{"a":1}', "[true]"]
    back = source.restored(source.frame)
    assert back.dtypes == frame.dtypes
    assert back.selectExpr("variant_get(v, '$.a', 'int')").first()[0] == 1
