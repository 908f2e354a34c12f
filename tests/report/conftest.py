"""A browser that a file's tests share. Playwright allows one driver at a time, so it ends there."""

import pytest

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser(chromium_path):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=OFFLINE)


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens HTML, and fails on any console message, dialog or request beyond its folder."""
    file, faults = tmp_path / "page.html", []
    page = browser.new_page()
    page.set_default_timeout(10_000)

    def route(each):
        if each.request.url.startswith(tmp_path.as_uri()):
            return each.continue_()
        faults.append(each.request.url)
        return each.abort()

    page.route("**/*", route)
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))

    def open_page(html, viewport=None):
        file.write_text(html, encoding="utf-8")
        page.set_viewport_size(viewport or {"width": 1280, "height": 720})
        page.goto(file.as_uri())
        return page

    yield open_page
    page.close()
    assert faults == []
