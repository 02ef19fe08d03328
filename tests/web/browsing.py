"""What a user does on the page, for the tests that drive it."""

import pytest
from playwright.sync_api import expect

from nasion.recording import simulate

# The share of the traces' canvas that has one of the page's colours.
SHARE = """name => {
  const canvas = document.querySelector("#traces canvas");
  const hex = getComputedStyle(canvas).getPropertyValue(`--${name}`);
  const wanted = parseInt(`ff${hex.slice(1).match(/../g).reverse().join("")}`, 16);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const pixels = new Uint32Array(data.buffer);
  return pixels.filter((pixel) => pixel === wanted).length / pixels.length;
}"""
GUTTER, MARGINS = 92, (38, 14)


def tiny(seed=0):
    """10 s of the 19 standard channels."""
    return simulate(10, 128, seed=seed)


def saved(raw, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    raw.save(path)
    return path


def drawn(page):
    page.evaluate("new Promise(requestAnimationFrame)")
    expect(page.locator("#traces")).to_have_attribute("aria-busy", "false")


def searched(page):
    """Wait until the suspects on show are those of the marks and options on show."""
    drawn(page)
    expect(page.locator("#findings")).to_have_attribute("aria-busy", "false")


def choose(page, button, *paths):
    with page.expect_file_chooser() as choosing:
        press(page, button)
    choosing.value.set_files(paths)


def opened(page, *paths):
    before = page.url
    page.set_input_files("#files", paths)
    expect(page).not_to_have_url(before)
    drawn(page)


def drop(page, *paths):
    expect(page.locator("#formats")).to_contain_text("EDF")
    drag = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        event = {"type": step, "x": 600, "y": 400, "data": drag}
        page.context.new_cdp_session(page).send("Input.dispatchDragEvent", event)


def until_shaded(page, colour):
    for _ in range(900):
        if page.evaluate(SHARE, colour):
            return
        page.wait_for_timeout(100)
    pytest.fail(f"nothing became {colour}")


def cell(page, row, seconds):
    """Where a cell of 19 channels lies while the first 10 s are on show."""
    box = page.locator("#traces").bounding_box()
    height = (box["height"] - sum(MARGINS)) / 19
    x = GUTTER + seconds / 10 * (box["width"] - GUTTER)
    return box["x"] + x, box["y"] + MARGINS[0] + (row + 0.5) * height


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def field(page, name):
    """The control of an option, unfolded if need be."""
    control = page.locator(f"[name={name}]").first
    if page.locator(f"details:not([open]) [name={name}]").count():
        page.get_by_text("More options").click()
    return control


def marked(page):
    return page.locator("#head .marked title")


def downloaded(page, button):
    with page.expect_download() as started:
        press(page, button)
    return started.value


def job_on_show(page, http):
    expect(page.locator("#outcome")).to_be_visible()
    return http.get(f"/jobs/{page.url.partition('#')[2]}").json()


def repaired(page, http):
    press(page, "Repair")
    expect(page.locator("#downloads")).to_be_visible()
    return job_on_show(page, http)


def row_of(page, job):
    return page.locator(f"#items a[href='#{job['id']}']")


def newest(http, count):
    """The last jobs to be started, in the order of their start."""
    return http.get("/jobs", params={"limit": count}).json()["jobs"][::-1]
