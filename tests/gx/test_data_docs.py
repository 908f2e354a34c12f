"""Data Docs in real Chromium. GX's own template links to CDNs; every such request is aborted."""

from pathlib import Path

import great_expectations as gx
import pytest
from great_expectations.expectations.row_conditions import Column

import shiftguard.gx as sgx
from tests.gx.batches import add_checkpoint, all_four, customers

NAME = '<img src=//x.invalid/a onerror="hit=1">$a {{section_id}}'
VALUE = "</td><script>hit=1</script>"
QUIET = ["background-networking", "component-update", "sync", "quic"]


@pytest.fixture
def visit(chromium_path):
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        flags = [f"--disable-{feature}" for feature in QUIET]
        browser = driver.chromium.launch(executable_path=chromium_path, args=flags)

        def open_page(path):
            page, noise = browser.new_page(), set()

            def allow_only_files(route):
                if route.request.url.startswith("file:///"):
                    return route.continue_()
                noise.add(route.request.url.split("?")[0])
                return route.abort()

            page.route("**/*", allow_only_files)
            page.on("pageerror", lambda error: noise.add(error.message))
            page.on("console", lambda line: line.type == "error" and noise.add(line.text))
            page.goto(path.as_uri())
            return page, noise

        yield open_page
        browser.close()


def pages(project, suite):
    site = Path(project.root_directory, "uncommitted/data_docs/local_site")
    (validation,) = (site / "validations" / suite).rglob("*.html")
    return site / "expectations" / f"{suite}.html", validation


def test_pages_read_as_sentences_and_hostile_names_stay_text(project, tmp_path, visit, caplog):
    def hostile(frame):
        labels = frame["left"].map({0: "stayed", 1: VALUE})
        return frame.assign(left=labels).replace("trial", VALUE).rename(columns={"plan": NAME})

    reference = tmp_path / "<b>reference.parquet"
    hostile(customers(0)).to_parquet(reference)
    batch = {"dataframe": hostile(customers(1, churn=0.7, new_plans=90))}
    expectations = [
        *all_four(reference),
        sgx.ExpectBatchToMatchReference(reference=reference, target=VALUE),
        sgx.ExpectBatchToMatchReference(
            reference=reference,
            key="id",
            row_condition=Column("left") != VALUE,
            max_auc={"$PARAMETER": "limit"},
        ),
    ]
    docs = [gx.checkpoint.UpdateDataDocsAction(name="docs")]
    ours = add_checkpoint(project, expectations, actions=docs, result_format="COMPLETE")
    ours.run(batch, {"limit": 0.875})
    built_in = [gx.expectations.ExpectTableRowCountToEqual(value=1)]
    data = ours.validation_definitions[0].data
    add_checkpoint(project, built_in, data, name="plain", actions=docs).run(batch)
    assert "data docs rendering" not in caplog.text

    texts = []
    for path, control in zip(pages(project, "gate"), pages(project, "plain"), strict=True):
        page, noise = visit(path)
        assert noise <= visit(control)[1]
        assert page.evaluate("window.hit") is None
        assert page.locator("img[onerror]").count() == 0
        texts.append(" ".join(page.locator("body").text_content().split()))
        assert f"The batch must match {reference}: a classifier" in texts[-1]
        assert "At most 1% of the batch may lie where" in texts[-1]
        assert "The share of each class of left must be within 5 points" in texts[-1]
        assert "must call for an action milder than block" in texts[-1]
        assert f"Where left != {VALUE}, the batch must match" in texts[-1]
    page.get_by_text("Full report").first.click()
    report = page.frame_locator("iframe").first
    assert report.locator("h1").inner_text().startswith("BLOCK")
    assert VALUE in report.locator("main").text_content()
    assert report.locator("svg").count() and not report.locator("img, script").count()
    suite, validation = texts
    assert "AUC above parameter limit" in suite
    for shown in (
        "AUC above 0.875",
        "AUC 0.",
        "% unsupported (",
        "Next: ",
        "Could not check",
        NAME,
    ):
        assert shown in validation
