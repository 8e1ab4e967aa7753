import shutil
from pathlib import Path

import numpy as np
import pytest

from relay2py.debug.page.layout import BOX_WIDTH, lay_out

TEXT = """def @main(%x: Tensor[(4, 4), float32], %"<img src=x>": Tensor[(4, 4), float32]) {
  %0 = nn.dense(%x, %"<img src=x>"); // </div><script>document.title = 'changed'</script>
  %1 = nn.relu(%0);
  %2 = nn.dense(%1, %x);
  %3 = log(%2);
  nn.softmax(%3)
}"""
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
    if path is None:
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def open_page(browser, command):
    """Opens a command's page, and checks at the end that it fetched nothing and had no error."""
    page, events = browser.new_page(viewport={"width": 1600, "height": 900}), []
    page.on("request", lambda request: events.append(request.url))
    page.on("pageerror", events.append)
    page.on("console", lambda message: events.append(message.text))
    Path("m.relay").write_text(TEXT)
    np.savez("x.npz", in0=-np.ones((4, 4), "float32"), in1=-np.ones((4, 4), "float32"))
    url = Path("report.html").absolute().as_uri()

    def open_(name, *args):
        command(name, "m.relay", *args, "--html", "report.html")
        page.goto(url)
        return page

    yield open_
    page.close()
    assert events == [url]


def selection(page):
    lines = page.locator("#relay .selected").all()
    return (
        page.locator(".node.selected .title").text_content(),
        [int(line.get_attribute("data-line")) for line in lines],
        page.locator("#kernel").text_content(),
    )


def test_a_click_in_one_pane_selects_in_the_others(open_page):
    page = open_page("inspect")
    page.locator(".node", has_text="%3 log").click()
    assert selection(page) == ("dense_log", [4, 5], "dense_log")
    assert "= dense_log(" in page.locator("#python .selected").first.text_content()
    assert "def _lowered_op_" in page.locator("#tir .code").text_content()
    page.locator("#relay [data-line='3']").click()
    assert selection(page) == ("dense_relu", [2, 3], "dense_relu")
    page.locator("#python [data-nodes]", has_text="return softmax(").click()
    assert selection(page) == ("softmax", [6], "softmax")
    page.fill("#find", "%2")
    page.press("#find", "Enter")
    assert selection(page)[0] == "dense_log"

    assert page.title() == "m.relay"
    assert page.locator("img").count() == 0
    assert "</div><script>" in page.locator("#relay").text_content()
    assert "%<img src=x>" in page.locator("svg").text_content()


def test_the_debug_page_opens_at_the_fault(open_page):
    page = open_page("debug", "--inputs", "x.npz")
    assert "%3 (log) at m.relay:5 makes NaN" in page.locator("summary").text_content()
    assert selection(page)[1] == [4, 5]


def test_the_profile_page_is_coloured_by_time(open_page):
    page = open_page("profile", "--inputs", "x.npz")
    assert page.locator(".node.kernel rect[style*=hsl]").count() == 3


def test_boxes_never_overlap_and_edges_go_down():
    rng = np.random.default_rng(0)
    edges = {(int(rng.integers(max(0, i - 9), i)), i) for i in range(1, 80) for _ in range(2)}
    heights = rng.integers(30, 90, 83).tolist()  # The last three have no edges.
    layout = lay_out(heights, edges)
    assert {(source, target) for source, target, _ in layout.routes} == edges
    assert all(layout.tops[a][1] + heights[a] < layout.tops[b][1] for a, b in edges)
    for a, (x, y) in layout.tops.items():
        for b, (other_x, other_y) in layout.tops.items():
            assert a == b or abs(x - other_x) >= BOX_WIDTH or not y <= other_y <= y + heights[a]
