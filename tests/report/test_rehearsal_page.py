import pytest

from tests.gate.weeks import gate_in, orders


@pytest.mark.slow
def test_the_page_has_the_timeline_and_a_grid_that_fits_a_phone(open_page, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    table = orders(8).rename(columns={"price": name})
    found = gate_in(tmp_path / "gate").rehearse(table, periods=2, columns=[name])
    page = open_page(found.to_html(), {"width": 390, "height": 800})
    assert page.locator(".strip i").count() == 2
    assert page.locator(".drill td .mark[title]").count() == len(found.drill.trials)
    row = page.locator(".drill tbody tr").first
    assert name in row.inner_text()
    assert row.locator("[title^='sentinel in 25%: block']").inner_text() == "B"
    assert page.evaluate("document.documentElement.scrollWidth") == 390
