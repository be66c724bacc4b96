"""How the charts look. A point of a figure is a pixel of the page, so each is laid out for the width that it gets."""

import io
import math
import warnings
from collections.abc import Iterable, Sequence

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from batchcredal.report.charts import Chart, Lines, Rows, Series
from batchcredal.report.text_fit import FONT_PIXELS, fitted, text_width

INKS = {"main": "#24609f", "second": "#23867a", "muted": "#8793a3", "alert": "#bb3a2c"}
_TEXT, _FAINT_TEXT, _GRID, _TRACK = "#1d2733", "#5b6776", "#e3e7ec", "#f0f2f5"
_STYLE = {
    "svg.fonttype": "none",  # text stays text, in any script that the reader has a font for
    "svg.hashsalt": "batchcredal",
    "text.parse_math": False,
    "text.color": _TEXT,
    "font.size": FONT_PIXELS,
    "lines.solid_capstyle": "butt",
}
_DASHES = (0, (4, 3))
_LINE, _ROW, _AXIS, _FIGURES = 17, 24, 24, 58  # a line of text, a mark, the ticks' labels, the column of figures
_PLOT_HEIGHT = 190
_MOST_DOTS = 45


def draw(chart: Chart, width: int) -> str:
    """An SVG document. The user's own matplotlib settings play no part."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = _rows(chart, width) if isinstance(chart, Rows) else _lines(chart, width)
        document = io.StringIO()
        figure.savefig(document, format="svg", transparent=True)
    return document.getvalue()


def _rows(chart: Rows, width: int) -> Figure:
    """Names stand beside their marks, or above them where that would leave too little room."""
    marks, is_dots = chart.marks, chart.kind == "dots"
    beside = max(text_width(" or ".join(mark.names)) for mark in marks) + 12
    is_stacked = beside > 0.42 * width
    left = 0 if is_stacked else max(beside, 76 if chart.limit else 0)
    names = [_name_lines(mark.names, width) if is_stacked else [] for mark in marks]
    bottoms = np.cumsum([_ROW + (_LINE * len(lines) + 6) * is_stacked for lines in names])
    middles, height = bottoms - _ROW / 2 - 3 * is_stacked, int(bottoms[-1])
    figure, page = _page(width, height + _AXIS * is_dots)
    for mark, lines, middle in zip(marks, names, middles, strict=True):
        if not is_stacked:
            page.text(0, middle, fitted(" or ".join(mark.names), left), va="center_baseline")
        for above, line in enumerate(reversed(lines), 1):
            page.text(0, middle - _LINE * above - 2 * is_dots, line, va="center_baseline")
        colour = INKS["alert"] if mark.ink == "alert" else _TEXT
        page.text(width - 1, middle, mark.figure, ha="right", va="center_baseline", color=colour)

    inks, values = [INKS[mark.ink] for mark in marks], np.array([mark.value for mark in marks])
    right = width - max(_FIGURES, max(text_width(mark.figure) for mark in marks) + 10)
    if not is_dots:
        ends = left + values / (chart.limit or values.max()) * (right - left)
        if chart.limit:
            page.hlines(middles, left, right, _TRACK, linewidth=12)
        page.hlines(middles, left, ends, inks, linewidth=12)
        return figure

    intervals = np.array([mark.interval for mark in marks])
    targets = _floats(mark.target for mark in marks)
    ticks = _ticks([*intervals.flat, *targets], int(right - left) // 60)

    def across(shares: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(shares, ticks[[0, -1]], [left + 18, right - 6]))

    for tick, place in zip(ticks, across(ticks), strict=True):
        page.text(place, height + 16, _tick_label(tick), ha="center", color=_FAINT_TEXT, size=12)
    # Between stacked names, a line all the way down would cross them out.
    for top, bottom in zip(middles - 8, middles + 8, strict=True) if is_stacked else [(0, height)]:
        page.vlines(across(ticks), top, bottom, _GRID, linewidth=1)
    page.hlines(middles, left, right, _TRACK, linewidth=1, zorder=1)  # leads the eye from a name to its figure
    page.hlines(middles, across(intervals[:, 0]), across(intervals[:, 1]), inks, linewidth=5, alpha=0.3)
    page.vlines(across(targets), middles - 8, middles + 8, _TEXT, linewidth=1.5)
    page.scatter(across(values), middles, s=56, c=inks, linewidths=0, zorder=3, clip_on=False)
    return figure


def _name_lines(names: Sequence[str], width: int) -> list[str]:
    if text_width(joined := " or ".join(names)) <= width:
        return [fitted(joined, width)]
    return [fitted(f"or {name}" if place else name, width) for place, name in enumerate(names)]


def _lines(chart: Lines, width: int) -> Figure:
    top, bottom, left, right = 12, 12 + _PLOT_HEIGHT, 46, width - 2
    figure, page = _page(width, bottom + _AXIS + (_LINE + 2) * bool(chart.axis))
    shares = [value for series in chart.series for value in series.values] + list(chart.targets)
    shares += [end for series in chart.series for interval in series.intervals for end in interval or ()]
    ticks = _ticks(_floats(shares), 5)
    step = (chart.places[-1] - chart.places[0]) / max(1, len(chart.places) - 1) or 1
    ends = [chart.places[0] - step / 2, chart.places[-1] + step / 2]

    def up(values: Iterable[float | None]) -> np.ndarray:
        return np.asarray(np.interp(_floats(values), ticks[[0, -1]], [bottom, top]))

    places = np.interp(chart.places, ends, [left, right])
    page.hlines(up(ticks), left, right, _GRID, linewidth=1)
    for tick, height in zip(ticks, up(ticks), strict=True):
        page.text(left - 7, height, _tick_label(tick), ha="right", va="center_baseline", color=_FAINT_TEXT, size=12)
    _label_places(page, chart.labels, places, bottom, width)
    if chart.axis:
        page.text((left + right) / 2, bottom + _AXIS + 13, chart.axis, ha="center", color=_FAINT_TEXT, size=12)
    page.vlines(np.interp(chart.rules, ends, [left, right]), top, bottom, _FAINT_TEXT, linewidth=1.2, linestyle=":")
    room = (right - left) / len(places)
    for series in chart.series:
        lows, highs = (up(interval[end] if interval else None for interval in series.intervals) for end in (0, 1))
        if series.intervals:
            page.vlines(places, lows, highs, INKS[series.ink], linewidth=min(5, room), alpha=0.22)
        _draw_series(page, series, places, up(series.values), is_joined=chart.is_joined)
    if chart.targets:
        edges = np.column_stack([places - room / 2, places + room / 2]).ravel()
        page.plot(edges, up(chart.targets).repeat(2), color=_TEXT, linewidth=1.2, linestyle=_DASHES)
    return figure


def _draw_series(page: Axes, series: Series, places: np.ndarray, heights: np.ndarray, *, is_joined: bool) -> None:
    ink, is_sparse = INKS[series.ink], len(places) <= _MOST_DOTS
    if is_joined:
        page.plot(places, heights, color=ink, linewidth=1.8 if is_sparse else 1)
    # A value between two gaps has no line to show it.
    gaps = np.isnan(np.pad(heights, 1, constant_values=np.nan))
    dotted = np.full(len(places), is_sparse or not is_joined) | (gaps[:-2] & gaps[2:])
    page.plot(places[dotted], heights[dotted], "o", color=ink, markersize=4.5 if is_sparse else 3, markeredgewidth=0)
    alerted = list(series.alerted)
    page.plot(places[alerted], heights[alerted], "D", color=INKS["alert"], markersize=5.5 if is_sparse else 4, zorder=4)


def _label_places(page: Axes, labels: Sequence[str], places: np.ndarray, bottom: int, width: int) -> None:
    """The first, the last, and as many between as have room."""
    room = places[-1] - places[0]
    widest = min(max(map(text_width, labels)), max(80, room / 1.6))
    count = int(np.clip(room // (1.5 * widest + 10) + 1, 2, 6))
    stride = max(1, math.ceil((len(labels) - 1) / (count - 1)))
    shown = [place for place in range(0, len(labels) - 1, stride) if places[-1] - places[place] > 1.5 * widest + 6]
    shown = sorted({0, *shown, len(labels) - 1})
    page.vlines(places[shown], bottom, bottom + 4, _FAINT_TEXT, linewidth=1)
    for place in shown:
        label = fitted(labels[place], widest)
        middle = np.clip(places[place], text_width(label) / 2, width - text_width(label) / 2)
        page.text(middle, bottom + 19, label, ha="center", color=_FAINT_TEXT, size=12)


def _page(width: int, height: int) -> tuple[Figure, Axes]:
    """Axes in pixels from the top left. Matplotlib's own ticks would take most of the time."""
    figure = Figure(figsize=(width / 72, height / 72), dpi=72)
    page = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    page.set_axis_off()
    return figure, page


def _ticks(shares: Sequence[float] | np.ndarray, most: int) -> np.ndarray:
    """Round shares around them all, over four points at least, so that noise does not fill the chart."""
    low, high = float(np.nanmin(shares)), float(np.nanmax(shares))
    margin = max(0, 0.04 - (high - low)) / 2
    locator = MaxNLocator(max(2, most), steps=[1, 2, 5, 10])
    ticks = np.round(locator.tick_values(max(0, low - margin), min(1, high + margin)), 6)
    return np.asarray(ticks[(ticks >= 0) & (ticks <= 1)])


def _tick_label(share: float) -> str:
    return f"{abs(share) * 100:g}%"


def _floats(values: Iterable[float | None]) -> np.ndarray:
    return np.array(list(values), dtype=float)
