import base64
import json
import os
import shutil
import struct
import sys
import time
import uuid
from datetime import UTC, date, datetime

import pandas as pd
import pyarrow as pa
import pytest

import shiftguard as sg
from shiftguard._sources.opening import open_source
from shiftguard._table.reading.frames import read_frame
from tests.sources.samples import assert_same_values, customers

deltalake = pytest.importorskip("deltalake")
pytest.importorskip("pyiceberg")

FIRST, SECOND = customers(500, seed=1), customers(900, seed=2)
CURRENT = SECOND[SECOND.age < 70]
BATCH = customers(600, seed=3, older=0.6)


def arrow(frame):
    rows = pa.Table.from_pandas(frame.astype({"seen": "datetime64[us]"}), preserve_index=False)
    plain = {pa.large_string(): pa.string()}
    return rows.cast(pa.schema([(f.name, plain.get(f.type, f.type)) for f in rows.schema]))


def s3_settings(*names):
    keys = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION")
    return {name: os.environ[key] for name, key in zip(names, keys, strict=True)}


class Delta:
    def __init__(self, place, tmp_path):
        self.place, self.options = place, None
        if place.startswith("s3"):
            names = "aws_endpoint_url", "aws_access_key_id", "aws_secret_access_key", "aws_region"
            self.options = s3_settings(*names) | {"aws_allow_http": "true"}

    @property
    def table(self):
        return deltalake.DeltaTable(self.place, storage_options=self.options)

    def write(self, frame, mode, **options):
        deltalake.write_deltalake(
            self.place,
            arrow(frame),
            mode=mode,
            partition_by=["city", "zip"],
            storage_options=self.options,
            **options,
        )
        return f"version={self.table.version()}"

    def delete_and_compact(self):
        self.table.delete("age >= 70")
        self.table.optimize.compact()


class Iceberg:
    def __init__(self, place, tmp_path):
        pytest.importorskip("sqlalchemy", "2", reason="pyiceberg's SQL catalog needs SQLAlchemy 2")
        from pyiceberg.catalog.sql import SqlCatalog

        self.settings = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": place}
        if place.startswith("s3"):
            names = "s3.endpoint", "s3.access-key-id", "s3.secret-access-key", "s3.region"
            self.settings |= s3_settings(*names)
        catalog = SqlCatalog("lake", **self.settings)
        catalog.create_namespace("shop")
        self.table = catalog.create_table("shop.customers", arrow(FIRST).schema)
        self.place = self.table.location()

    def write(self, frame, mode):
        getattr(self.table, mode)(arrow(frame))
        return f"snapshot={self.table.current_snapshot().snapshot_id}"

    def delete_and_compact(self):
        self.table.delete("age >= 70")
        self.table.overwrite(self.table.scan().to_arrow())


@pytest.fixture(params=[Delta, Iceberg])
def kind(request):
    return request.param


@pytest.fixture
def lake(kind, tmp_path):
    return kind(f"{tmp_path}/my lake" if kind is Delta else f"{tmp_path}/lake", tmp_path)


def assert_holds(table, frame):
    found = read_frame(table).sort_values("customer")
    assert_same_values(found[list(frame.columns)], frame)


@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_a_table_gives_the_report_of_its_current_rows(kind, storage, tmp_path, request):
    root = tmp_path if storage == "disk" else request.getfixturevalue("s3_bucket")
    lake = kind(f"{root}/{uuid.uuid4().hex}", tmp_path)
    first = lake.write(FIRST, "append")
    lake.write(SECOND[:400], "overwrite")
    lake.write(SECOND[400:], "append")
    lake.delete_and_compact()
    found, expected = (
        sg.compare(table, BATCH, key="customer", max_rows=600) for table in (lake.place, CURRENT)
    )
    assert found.verdict == expected.verdict
    assert (found.reference_rows, found.shift.auc) == (len(CURRENT), expected.shift.auc)
    weights = [r.weights.sample_weight.set_axis(r.reference_keys) for r in (found, expected)]
    pd.testing.assert_series_equal(weights[0].sort_index(), weights[1])
    assert_holds(f"{lake.place}#{first}", FIRST)
    assert_holds(lake.table, CURRENT)


def test_a_run_reads_one_snapshot_throughout_and_records_which(lake):
    first = lake.write(FIRST, "append")
    source = open_source(lake.place)
    lake.write(SECOND, "overwrite")
    report = sg.compare(source, lake.place, key="customer", max_rows=300)
    assert (report.reference_rows, report.incoming_rows) == (500, 900)
    assert source.pinned == f"#{first}"
    assert [table.version for table in report.tables.values()] == [
        first.partition("=")[2],
        open_source(lake.place).version,
    ]


def test_a_past_state_is_named_by_its_time(lake):
    lake.write(FIRST, "append")
    time.sleep(0.02)
    between = datetime.now(UTC).isoformat()
    time.sleep(0.02)
    lake.write(SECOND, "overwrite")
    assert_holds(f"{lake.place}#as_of={between}", FIRST)
    for wrong in ("as_of=2001-01-01", "as_of=June", "version=99", "version=-1"):
        with pytest.raises(sg.InputError, match=r"has no|takes a"):
            read_frame(f"{lake.place}#{wrong}")


def test_a_path_object_brings_its_own_credentials_and_may_name_a_version(
    kind, s3_bucket, tmp_path, monkeypatch
):
    lake = kind(f"{s3_bucket}/{uuid.uuid4().hex}", tmp_path)
    first = lake.write(FIRST, "append")
    lake.write(SECOND, "overwrite")
    settings = s3_settings("endpoint_url", "key", "secret", "region")
    settings["client_kwargs"] = {"region_name": settings.pop("region")}
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert_holds(pytest.importorskip("upath").UPath(f"{lake.place}#{first}", **settings), FIRST)


def test_a_table_with_every_row_deleted_is_an_empty_batch(lake):
    lake.write(FIRST, "append")
    lake.table.delete("age >= 0")
    report = sg.compare(FIRST, lake.place)
    assert (report.verdict.action, report.incoming_rows) == ("block", 0)


@pytest.mark.parametrize("pattern", ["{}/**/*.parquet", "{}/..", "{}/{}"])
def test_dead_files_cannot_be_read_by_going_round_the_table(lake, pattern, kind):
    lake.write(FIRST, "append")
    lake.write(SECOND, "overwrite")
    place = pattern.format(lake.place, "city=Paris" if kind is Delta else "data")
    with pytest.raises(sg.InputError, match="deleted rows"):
        read_frame(os.path.normpath(place))


def test_without_deltalake_a_table_is_read_until_a_file_is_removed(tmp_path, monkeypatch):
    lake = Delta(str(tmp_path), tmp_path)
    lake.write(FIRST[:200], "append")
    lake.write(FIRST[200:], "append")
    FIRST.to_parquet(tmp_path / "city=Paris" / "uncommitted.parquet")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert_holds(tmp_path, FIRST)
    assert len(read_frame(tmp_path / "city=Paris")) == (FIRST.city == "Paris").sum()
    monkeypatch.undo()
    lake.table.delete("age >= 70")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(sg.InputError, match=r"pip install '\.\[delta\]'"):
        read_frame(tmp_path)
    assert_holds(f"{tmp_path}#version=0", FIRST[:200])


@pytest.mark.parametrize("has_extra", [True, False])
def test_partitions_have_the_types_that_the_log_declares(tmp_path, monkeypatch, has_extra):
    keys = {"code": ["1", "2"], "n": [1, 2], "day": [date(2025, 1, 1)] * 2, "on": [True, False]}
    deltalake.write_deltalake(tmp_path, pa.table({"x": [1, 2], **keys}), partition_by=list(keys))
    if not has_extra:
        monkeypatch.setitem(sys.modules, "deltalake", None)
    found = read_frame(tmp_path).sort_values("x")
    assert found.assign(day=found.day.dt.date)[list(keys)].to_dict("list") == keys


def test_a_column_that_was_added_later_is_null_in_older_files(tmp_path):
    lake = Delta(str(tmp_path), tmp_path)
    lake.write(FIRST.drop(columns="score"), "append")
    lake.write(SECOND, "append", schema_mode="merge")
    assert read_frame(tmp_path).score.isna().tolist() == [True] * 500 + [False] * 900


def test_rows_that_a_deletion_vector_marks_are_never_read(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"x": range(10)}))
    log = tmp_path / "_delta_log"
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    added = next(action["add"] for action in actions if "add" in action)
    # Delta's magic number, then one 32-bit Roaring bitmap that holds the rows 3 and 4.
    bitmap = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 3, 4)
    as_z85 = str.maketrans(
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    )
    vector = {
        "storageType": "i",
        "pathOrInlineDv": base64.b85encode(bitmap).decode().translate(as_z85),
        "sizeInBytes": len(bitmap),
        "cardinality": 2,
    }
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("deletionVectors",))
    commit = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector}},
    ]
    (log / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    if hasattr(deltalake.DeltaTable, "scan"):
        assert sorted(read_frame(tmp_path).x) == [0, 1, 2, 5, 6, 7, 8, 9]
    else:
        with pytest.raises(sg.InputError, match="deletionVectors"):
            read_frame(tmp_path)


def test_an_iceberg_table_is_named_by_its_catalog_where_its_files_leave_doubt(
    tmp_path, monkeypatch
):
    from pyiceberg import catalog

    lake = Iceberg(f"{tmp_path}/lake", tmp_path)
    first = lake.write(FIRST, "append")
    lake.write(SECOND, "overwrite")
    assert "catalog" in open_source(lake.place).notes[0]
    newest = lake.table.metadata_location
    os.link(newest, newest.replace(".metadata.json", "0.metadata.json"))
    with pytest.raises(sg.InputError, match="iceberg://CATALOG"):
        read_frame(lake.place)
    assert_holds(newest, SECOND)
    monkeypatch.setattr(catalog._ENV_CONFIG, "config", {"catalog": {"lake": lake.settings}})
    assert_holds("iceberg://lake/shop.customers", SECOND)
    assert_holds(f"iceberg://lake/shop.customers#{first}", FIRST)
    with pytest.raises(sg.SourceError, match="late"):
        read_frame("iceberg://lake/shop.late")


def test_a_plain_folder_has_no_versions(tmp_path):
    FIRST.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(sg.InputError, match="no versions"):
        read_frame(f"{tmp_path}#version=1")


@pytest.mark.parametrize("has_extra", [True, False])
def test_a_copied_delta_table_keeps_the_times_of_its_versions(tmp_path, monkeypatch, has_extra):
    times = []
    for number in range(4):
        deltalake.write_deltalake(tmp_path / "a", pa.table({"x": [number]}), mode="append")
        time.sleep(0.01)
        times.append(datetime.now(UTC).isoformat())
        time.sleep(0.01)
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    if not has_extra:
        monkeypatch.setitem(sys.modules, "deltalake", None)
    assert [len(read_frame(f"{copy}#as_of={moment}")) for moment in times] == [1, 2, 3, 4]


def test_a_delta_version_that_is_gone_is_not_worth_a_retry(tmp_path):
    lake = Delta(str(tmp_path), tmp_path)
    for frame in (FIRST, SECOND):
        lake.write(frame, "overwrite")
    lake.write(FIRST, "append")
    lake.table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert_holds(f"{tmp_path}#version=1", SECOND)
    with pytest.raises(sg.InputError, match="vacuum"):
        read_frame(f"{tmp_path}#version=0")
    lake.table.create_checkpoint()
    (tmp_path / "_delta_log" / f"{0:020}.json").unlink()
    with pytest.raises(sg.InputError, match="Its oldest is"):
        read_frame(f"{tmp_path}#version=1")


@pytest.mark.skipif(not hasattr(deltalake.DeltaTable, "scan"), reason="needs deltalake's engine")
def test_text_inside_lists_and_records_is_read_from_deltalakes_engine(tmp_path):
    rows = {"tags": [["a", "b"], None], "who": [{"name": "x", "all": ["y"]}, None]}
    pairs = pa.array([[("k", "v")], None], pa.map_(pa.string(), pa.string()))
    settings = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake(tmp_path, pa.table(rows | {"pairs": pairs}), configuration=settings)
    first = read_frame(tmp_path).iloc[0]
    assert list(first["tags"]) == ["a", "b"]
    assert (first["who"]["name"], dict(first["pairs"])) == ("x", {"k": "v"})


@pytest.mark.parametrize("name", ["customer", None])
def test_a_pandas_index_is_a_column_of_a_converted_delta_table(tmp_path, name):
    pd.DataFrame({"x": [1, 2, 3]}, pd.Index([7, 5, 9], name=name)).to_parquet(
        tmp_path / "a.parquet"
    )
    deltalake.convert_to_deltalake(tmp_path)
    assert list(read_frame(tmp_path)[name or "__index_level_0__"]) == [7, 5, 9]


def test_without_deltalake_a_protocol_that_is_not_known_is_refused(tmp_path, monkeypatch):
    deltalake.write_deltalake(tmp_path, pa.table({"x": [1]}))
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["variantType"]}
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text(json.dumps({"protocol": protocol}))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert len(read_frame(f"{tmp_path}#version=0")) == 1
    with pytest.raises(sg.InputError, match="needs deltalake"):
        read_frame(tmp_path)


def test_a_pinned_iceberg_table_is_read_in_the_schema_that_the_run_saw(tmp_path):
    from pyiceberg.types import LongType

    lake = Iceberg(f"{tmp_path}/lake", tmp_path)
    lake.write(FIRST, "append")
    with lake.table.update_schema() as change:
        change.add_column("added", LongType()).rename_column("age", "years").delete_column("zip")
    source = open_source(lake.place)
    seen = read_frame(source)
    lake.table.delete("years >= 50")
    with lake.table.update_schema() as change:
        change.rename_column("years", "later")
    assert {"added", "years"} <= set(seen.columns)
    pd.testing.assert_frame_equal(read_frame(lake.place + source.pinned), seen)
