"""The report as a reader sees it, in headless Chromium."""

import operator
import os
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright
from projects import LABELS, command
from reports import (
    ODD_JOB,
    ODD_NAMES,
    ODD_PARTITION,
    ODD_REJECT,
    odd_project,
    project_with_classes,
    run_night,
    write_report,
)

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = [
    pytest.mark.skipif(BROWSER is None, reason="no chromium on PATH to open the report in"),
    pytest.mark.xdist_group("browser"),  # One worker then writes the pages for all these tests.
]

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

CHARTS = """() => [...document.querySelectorAll("figure")].map(figure => {
    const shown = [...figure.querySelectorAll("svg")].filter(svg => svg.getBoundingClientRect().width);
    const svg = shown[0], frame = svg.getBoundingClientRect(), texts = [...svg.querySelectorAll("text")];
    const boxes = texts.map(text => text.getBoundingClientRect());
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top + 1 < b.bottom && b.top + 1 < a.bottom;
    const isCut = box => box.left < frame.left - 1 || box.right > frame.right + 1
        || box.top < frame.top - 1 || box.bottom > frame.bottom + 1;
    const words = test => texts.filter((_, place) => test(boxes[place])).map(text => text.textContent);
    return {
        title: svg.ariaLabel,
        shown: shown.length,
        marks: svg.querySelectorAll("path[style*=stroke]").length,
        texts: words(() => true),
        cut: words(isCut),
        overlapping: words(box => boxes.some(other => other !== box && meet(box, other))),
        pixels: Math.min(...texts.map(text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a)),
    };
})"""
IDS = "() => [...document.querySelectorAll('[id]')].map(element => element.id)"
STRAY_REFERENCES = """() => [...document.querySelectorAll("svg use, svg [clip-path]")].filter(element => {
    const id = (element.getAttribute("href") ?? element.getAttribute("clip-path")).match(/#([^)]+)/)[1];
    return document.getElementById(id)?.closest("svg") !== element.closest("svg");
}).length"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # for whom Chromium starts only without its sandbox
        yield playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE, chromium_sandbox=not is_root)


@pytest.fixture(scope="module")
def pages(template, tmp_path_factory):
    demo = tmp_path_factory.mktemp("demo")
    command("demo", demo)
    nights = template.copy_to(tmp_path_factory.mktemp("nights"))
    for day, labels in enumerate(["true", "wrong", None], 1):
        run_night(nights, f"2027-01-0{day}", nights.source, labels)
    two = project_with_classes(tmp_path_factory.mktemp("two"), ["W" * 150, "a long name " * 20 + "ends"])
    two.run(source={"segments": ["region"]})
    hundred = project_with_classes(tmp_path_factory.mktemp("hundred"), [f"class {n}" for n in range(100)], 20)
    hundred.run(labels=LABELS, source={"segments": ["region"]})
    projects = {"nights": nights, "two": two, "hundred": hundred, "odd": odd_project(tmp_path_factory.mktemp("odd"))}
    return {"demo": demo / "report.html"} | {name: write_report(project) for name, project in projects.items()}


def opened(browser, file, width):
    """With every table unfolded. The page's own policy is off, so that it cannot hide a script or a request."""
    page, events = browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=True), []
    page.on("request", lambda request: events.append(request.url))
    page.on("dialog", lambda dialog: (events.append("dialog"), dialog.dismiss()))
    page.route(lambda url: url != file.as_uri(), lambda route: route.abort())
    page.goto(file.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    return page, events


@pytest.mark.parametrize("width", [375, 1200])
@pytest.mark.parametrize("name", ["demo", "nights", "two", "hundred", "odd"])
def test_the_page_fits_is_legible_and_stands_alone(browser, pages, name, width):
    page, events = opened(browser, pages[name], width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    charts = page.evaluate(CHARTS)
    assert len(charts) >= 5
    for chart in charts:
        assert (chart["shown"], chart["cut"], chart["overlapping"]) == (1, [], []), chart["title"]
        assert chart["marks"] and chart["texts"] and 11.5 <= chart["pixels"] <= 16, chart["title"]
    ids = page.evaluate(IDS)
    assert (len(set(ids)), page.evaluate(STRAY_REFERENCES)) == (len(ids), 0)
    assert page.locator("script, img, iframe").count() == 0
    assert {link.get_attribute("href") for link in page.locator("a").all()} <= {f"#{name}" for name in ids}
    assert (events, page.evaluate("window.ran")) == ([pages[name].as_uri()], None)
    page.close()


@pytest.mark.parametrize(
    "media", [{"color_scheme": "light"}, {"color_scheme": "dark"}, {"color_scheme": "dark", "forced_colors": "active"}]
)
def test_the_charts_text_stands_out_in_every_theme(browser, pages, media):
    page, _ = opened(browser, pages["nights"], 1200)
    page.emulate_media(**media)
    paper, inks = page.evaluate(
        """() => [getComputedStyle(document.body).backgroundColor,
            [...new Set([...document.querySelectorAll("svg text")].map(text => getComputedStyle(text).fill))]]"""
    )

    def luminance(colour):
        channels = [(int(value) / 255) ** 2.2 for value in re.findall(r"\d+", colour)[:3]]
        return 0.05 + sum(map(operator.mul, channels, (0.2126, 0.7152, 0.0722), strict=True))

    assert (luminance(paper) < 0.5) == (media["color_scheme"] == "dark")
    assert not [ink for ink in inks if 1 / 4.5 < luminance(ink) / luminance(paper) < 4.5]


def test_printing_shows_what_is_folded_away_on_the_screen(browser, pages):
    page = browser.new_page()
    page.goto(pages["nights"].as_uri())
    hidden = "() => [...document.querySelectorAll('tr, .events li')].filter(row => !row.checkVisibility()).length"
    assert page.evaluate(hidden) > 0
    page.emulate_media(media="print")
    assert page.evaluate(hidden) == 0


def test_users_text_is_shown_as_it_is(browser, pages):
    page, _ = opened(browser, pages["odd"], 1200)
    names = {shown or name for name, shown in ODD_NAMES.items()}
    charts = {chart["title"]: set(chart["texts"]) for chart in page.evaluate(CHARTS)}
    assert names <= charts["Conformal sets by true class"] & charts["Conformal sets by region"]
    assert ODD_PARTITION in charts["Over time"]
    for section in ("classes", "segments", "confusions"):
        assert set(page.locator(f"#{section} bdi").all_inner_texts()) == names
    assert page.locator("header bdi").all_inner_texts() == [ODD_JOB, ODD_PARTITION]
    assert page.title().startswith(ODD_JOB)
    assert ODD_PARTITION in page.inner_text(".summary")
    assert page.locator("#rejects bdi").all_inner_texts() == ["x", ODD_REJECT]


def test_a_hundred_classes_are_all_in_the_table_and_the_lowest_are_named_in_the_chart(browser, pages):
    page, _ = opened(browser, pages["hundred"], 375)
    rows = [row.split() for row in page.locator("#classes tbody tr").all_inner_texts()]
    coverage = {" ".join(row[:2]): float(next(cell for cell in row if "%" in cell)[:-1]) for row in rows}
    named = set(page.locator("#classes svg.narrow text").all_text_contents()) & set(coverage)
    assert (len(coverage), len(named)) == (100, 15)
    assert sorted(coverage[name] for name in named) == sorted(coverage.values())[:15]
