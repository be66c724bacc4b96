"""Draw charts as SVG with matplotlib.

One point in a figure is one pixel on the page, so each chart is laid out for the width at which it is shown. The
numbers in the layout code are pixels, unless a comment says otherwise.
"""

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
_TEXT = "#1d2733"
_FAINT_TEXT = "#5b6776"
_GRID = "#e3e7ec"
_TRACK = "#f0f2f5"
# The page replaces each colour with the CSS variable of its name, so that charts follow the reader's theme.
COLOURS = INKS | {"text": _TEXT, "faint": _FAINT_TEXT, "rule": _GRID, "track": _TRACK}
_STYLE = {
    "svg.fonttype": "none",  # text stays text, in any script that the reader has a font for
    "svg.hashsalt": "batchcredal",  # otherwise the ids in the SVG are random
    "text.parse_math": False,  # a dollar sign in a class's name does not start a formula
    "text.color": _TEXT,
    "font.size": FONT_PIXELS,
    "lines.solid_capstyle": "butt",
}
_DASHES = (0, (4, 3))
_LINE = 17  # the height of a line of text
_ROW = 24  # the height of a mark's row
_AXIS = 24  # the height of the ticks' captions
_FIGURES = 58  # the least width of the column of figures
_PLOT_HEIGHT = 190
_MOST_DOTS = 45  # a line through more values than this is drawn without a dot on each


def draw(chart: Chart, width: int) -> str:
    """Draw a chart as an SVG document, `width` pixels wide. The user's own matplotlib settings are ignored."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = _rows(chart, width) if isinstance(chart, Rows) else _lines(chart, width)
        document = io.StringIO()
        figure.savefig(document, format="svg", transparent=True)
    return document.getvalue()


def _rows(chart: Rows, width: int) -> Figure:
    """Draw a `Rows` chart. Names stand beside their marks, or above them where that would leave too little room."""
    marks = chart.marks
    is_dots = chart.kind == "dots"
    beside = max(text_width(" or ".join(mark.names)) for mark in marks) + 12
    is_stacked = beside > 0.42 * width  # the largest share of the width that names may take beside their marks
    left = 0 if is_stacked else max(beside, 76 if chart.limit else 0)
    names = [_name_lines(mark.names, width) if is_stacked else [] for mark in marks]
    bottoms = np.cumsum([_ROW + (_LINE * len(lines) + 6) * is_stacked for lines in names])
    middles = bottoms - _ROW / 2 - 3 * is_stacked
    height = int(bottoms[-1])
    figure, page = _page(width, height + _AXIS * is_dots)
    for mark, lines, middle in zip(marks, names, middles, strict=True):
        if not is_stacked:
            page.text(0, middle, fitted(" or ".join(mark.names), left), va="center_baseline")
        for above, line in enumerate(reversed(lines), 1):
            page.text(0, middle - _LINE * above - 2 * is_dots, line, va="center_baseline")
        colour = INKS["alert"] if mark.ink == "alert" else _TEXT
        page.text(width - 1, middle, mark.figure, ha="right", va="center_baseline", color=colour)

    inks = [INKS[mark.ink] for mark in marks]
    values = np.array([mark.value for mark in marks])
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

    for tick, position in zip(ticks, across(ticks), strict=True):
        page.text(position, height + 16, _tick_caption(tick), ha="center", color=_FAINT_TEXT, size=12)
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
    return [fitted(f"or {name}" if index else name, width) for index, name in enumerate(names)]


def _lines(chart: Lines, width: int) -> Figure:
    top, bottom, left, right = 12, 12 + _PLOT_HEIGHT, 46, width - 2
    figure, page = _page(width, bottom + _AXIS + (_LINE + 2) * bool(chart.axis))
    shares = [value for series in chart.series for value in series.values] + list(chart.targets)
    shares += [end for series in chart.series for interval in series.intervals for end in interval or ()]
    ticks = _ticks(_floats(shares), 5, 1 if chart.are_shares else math.inf)
    step = (chart.positions[-1] - chart.positions[0]) / max(1, len(chart.positions) - 1) or 1
    ends = [chart.positions[0] - step / 2, chart.positions[-1] + step / 2]

    def up(values: Iterable[float | None]) -> np.ndarray:
        return np.asarray(np.interp(_floats(values), ticks[[0, -1]], [bottom, top]))

    positions = np.interp(chart.positions, ends, [left, right])
    page.hlines(up(ticks), left, right, _GRID, linewidth=1)
    for tick, height in zip(ticks, up(ticks), strict=True):
        caption = _tick_caption(tick) if chart.are_shares else f"{abs(tick):g}"
        page.text(left - 7, height, caption, ha="right", va="center_baseline", color=_FAINT_TEXT, size=12)
    _draw_captions(page, chart.captions, positions, bottom, width)
    if chart.axis:
        page.text((left + right) / 2, bottom + _AXIS + 13, chart.axis, ha="center", color=_FAINT_TEXT, size=12)
    page.vlines(np.interp(chart.rules, ends, [left, right]), top, bottom, _FAINT_TEXT, linewidth=1.2, linestyle=":")
    room = (right - left) / len(positions)
    for series in chart.series:
        lows, highs = (up(interval[end] if interval else None for interval in series.intervals) for end in (0, 1))
        if series.intervals:
            page.vlines(positions, lows, highs, INKS[series.ink], linewidth=min(5, room), alpha=0.22)
        _draw_series(page, series, positions, up(series.values), is_joined=chart.is_joined)
    if chart.targets:
        edges = np.column_stack([positions - room / 2, positions + room / 2]).ravel()
        page.plot(edges, up(chart.targets).repeat(2), color=_TEXT, linewidth=1.2, linestyle=_DASHES)
    return figure


def _draw_series(page: Axes, series: Series, positions: np.ndarray, heights: np.ndarray, *, is_joined: bool) -> None:
    ink = INKS[series.ink]
    is_sparse = len(positions) <= _MOST_DOTS
    if is_joined:
        page.plot(positions, heights, color=ink, linewidth=1.8 if is_sparse else 1)
    # A value between two gaps has no line to show it.
    gaps = np.isnan(np.pad(heights, 1, constant_values=np.nan))
    dotted = np.full(len(positions), is_sparse or not is_joined) | (gaps[:-2] & gaps[2:])
    page.plot(positions[dotted], heights[dotted], "o", color=ink, markersize=4.5 if is_sparse else 3, markeredgewidth=0)
    alerted = list(series.alerted)
    page.plot(
        positions[alerted], heights[alerted], "D", color=INKS["alert"], markersize=5.5 if is_sparse else 4, zorder=4
    )


def _draw_captions(page: Axes, captions: Sequence[str], positions: np.ndarray, bottom: int, width: int) -> None:
    """Write captions under the horizontal axis: the first, the last, and as many between as have room."""
    room = positions[-1] - positions[0]
    widest = min(max(map(text_width, captions)), max(80, room / 1.6))
    count = int(np.clip(room // (1.5 * widest + 10) + 1, 2, 6))
    stride = max(1, math.ceil((len(captions) - 1) / (count - 1)))
    shown = [
        index for index in range(0, len(captions) - 1, stride) if positions[-1] - positions[index] > 1.5 * widest + 6
    ]
    shown = sorted({0, *shown, len(captions) - 1})
    page.vlines(positions[shown], bottom, bottom + 4, _FAINT_TEXT, linewidth=1)
    for index in shown:
        caption = fitted(captions[index], widest)
        middle = np.clip(positions[index], text_width(caption) / 2, width - text_width(caption) / 2)
        page.text(middle, bottom + 19, caption, ha="center", color=_FAINT_TEXT, size=12)


def _page(width: int, height: int) -> tuple[Figure, Axes]:
    """Create a figure with one blank axes, whose coordinates are pixels from the top left.

    The callers draw their own ticks, because matplotlib's would take most of the drawing time.
    """
    figure = Figure(figsize=(width / 72, height / 72), dpi=72)
    page = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    page.set_axis_off()
    return figure, page


def _ticks(shares: Sequence[float] | np.ndarray, most: int, ceiling: float = 1) -> np.ndarray:
    """Choose round ticks from 0 to `ceiling` that enclose all the shares, with about `most` intervals at most.

    They span at least four percentage points, so that noise is not magnified to fill the chart.
    """
    low, high = float(np.nanmin(shares)), float(np.nanmax(shares))
    margin = max(0, 0.04 - (high - low)) / 2
    locator = MaxNLocator(max(2, most), steps=[1, 2, 5, 10])
    ticks = np.round(locator.tick_values(max(0, low - margin), min(ceiling, high + margin)), 6)
    return np.asarray(ticks[(ticks >= 0) & (ticks <= ceiling)])


def _tick_caption(share: float) -> str:
    return f"{abs(share) * 100:g}%"


def _floats(values: Iterable[float | None]) -> np.ndarray:
    return np.array(list(values), dtype=float)
