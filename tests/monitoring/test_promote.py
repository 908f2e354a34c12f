import json
import uuid

import pandas as pd
import pytest

from shiftguard import InputError, SourceError
from shiftguard._monitoring.promotion import last_promotion, preview_promotion, promote

OLD = pd.DataFrame({"x": [1.0, 2.0] * 30, "y": [0, 1] * 30})
NEW = pd.DataFrame({"x": [7.0, 8.0, 9.0] * 20, "y": [1, 1, 0] * 20})


@pytest.fixture
def reference(tmp_path):
    OLD.to_parquet(tmp_path / "reference.parquet")
    return tmp_path / "reference.parquet"


def test_the_batch_becomes_the_reference_and_the_old_one_is_kept_with_the_reason(reference):
    old_bytes = reference.read_bytes()
    done = promote(NEW, reference, reason="new market", by="on-call")
    pd.testing.assert_frame_equal(pd.read_parquet(reference), NEW)
    [record] = reference.parent.glob("_reference.parquet-versions/*.json")
    assert json.loads(record.read_text())["reason"] == "new market"
    promote(done.previous, reference, reason="undo")
    assert reference.read_bytes() == old_bytes


def test_a_retry_reports_the_same_promotion_and_keeps_the_true_old_reference(s3_bucket):
    reference = f"{s3_bucket}/{uuid.uuid4().hex}/reference.parquet"
    assert promote(OLD, reference, reason="first").previous is None
    first = promote(NEW, reference, reason="new market")
    assert promote(NEW, reference, reason="new market") == first
    pd.testing.assert_frame_equal(pd.read_parquet(first.previous), OLD)


def test_a_csv_reference_takes_a_csv_batch_byte_for_byte(tmp_path):
    (tmp_path / "reference.csv").write_text("x,y\n1,0\n")
    (tmp_path / "batch.csv").write_text("x\n" + "007\n" * 60)
    done = promote(tmp_path / "batch.csv", tmp_path / "reference.csv", reason="new feed")
    assert (tmp_path / "reference.csv").read_text() == "x\n" + "007\n" * 60
    assert done.lost_columns == ("y",)
    with pytest.raises(InputError, match="same type"):
        promote(NEW, tmp_path / "reference.csv", reason="new feed")


def test_a_refused_promotion_leaves_the_reference_alone(reference):
    old_bytes = reference.read_bytes()
    cut = reference.with_name("cut.parquet")
    cut.write_bytes(old_bytes[:100])
    for batch, reason, error in [
        (NEW, " ", InputError),
        (NEW.head(0), "empty", InputError),
        (cut, "cut short", InputError),
        (reference.with_name("gone.parquet"), "gone", SourceError),
    ]:
        with pytest.raises(error):
            promote(batch, reference, reason=reason)
    with pytest.raises(InputError, match="is a folder"):
        promote(NEW, reference.parent, reason="folder")
    assert reference.read_bytes() == old_bytes


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        (NEW.head(3), "only 3 rows"),
        (NEW * float("nan"), "no value in any column"),
        (NEW.add_prefix("other_"), "none of the reference's columns"),
        (NEW.assign(z=NEW["x"], x=None, y=None), "none of the reference's columns"),
    ],
)
def test_a_batch_that_no_comparison_could_use_needs_force(tmp_path, batch, cause, as_file):
    reference = tmp_path / ("reference.csv" if as_file else "reference.parquet")
    OLD.to_csv(reference, index=False) if as_file else OLD.to_parquet(reference)
    if as_file:
        batch.to_csv(tmp_path / "batch.csv", index=False)
        batch = tmp_path / "batch.csv"
    old_bytes = reference.read_bytes()
    with pytest.raises(InputError, match=f"{cause}.*--force"):
        promote(batch, reference, reason="try")
    assert reference.read_bytes() == old_bytes
    promote(batch, reference, reason="meant", force=True)
    assert reference.read_bytes() != old_bytes


def test_headers_in_another_case_need_no_force_and_are_not_lost(reference):
    done = promote(NEW.rename(columns=str.upper), reference, reason="new")
    assert (done.rows, done.lost_columns) == (60, ())


def test_an_empty_column_that_the_reference_fills_needs_force(reference):
    before, unlabelled = reference.read_bytes(), NEW.rename(columns=str.upper).assign(Y=None)
    with pytest.raises(InputError, match="no value in `y`, which the reference fills"):
        promote(unlabelled, reference, reason="new")
    assert reference.read_bytes() == before
    assert promote(unlabelled, reference, reason="new", force=True).rows == 60


@pytest.mark.parametrize("filled", [0, 1])
def test_a_column_that_is_always_or_nearly_always_empty_needs_no_force(reference, filled):
    OLD.assign(note=["late"] * filled + [None] * (60 - filled)).to_parquet(reference)
    assert promote(NEW.assign(note=None), reference, reason="new").rows == 60


def test_a_preview_tells_what_would_be_lost_or_refused_and_writes_nothing(reference):
    assert preview_promotion(NEW, reference) == ()
    assert preview_promotion(NEW[["x"]], reference) == ("y",)
    with pytest.raises(InputError, match="no rows"):
        preview_promotion(NEW.head(0), reference)
    assert list(reference.parent.iterdir()) == [reference]


def test_a_reference_tells_of_its_promotion_until_it_is_replaced_by_hand(reference):
    assert last_promotion(reference) is last_promotion(NEW) is None
    done = promote(NEW, reference, reason="new market", by="ana")
    assert last_promotion(reference) == {"reason": "new market", "by": "ana", "time": done.time}
    NEW.head(50).to_parquet(reference)
    assert last_promotion(reference) is None
