"""Render the report's page, by filling a template with its data and charts."""

import re
from importlib.metadata import version
from itertools import count

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from batchcredal.report import charts, wording
from batchcredal.report.drawing import COLOURS, draw
from batchcredal.report.facts import Report
from batchcredal.report.svg import inline_svg
from batchcredal.vocabulary import PROMISES

# Every chart is drawn at both widths, in pixels, and the style sheet shows the one that suits the screen.
_WIDTHS = {"narrow": 330, "wide": 640}
_DATE = re.compile(r"\b\d{4}-\d\d-\d\d\b")


def render_page(report: Report) -> str:
    numbers = count(1)

    def drawn(chart: charts.Chart, description: str) -> Markup:
        return Markup().join(
            inline_svg(draw(chart, width), f"chart{next(numbers)}", css_class, wording.visible(description), COLOURS)
            for css_class, width in _WIDTHS.items()
        )

    environment = Environment(
        loader=PackageLoader("batchcredal.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        name: getattr(wording, name) for name in ("name", "percent", "target", "span", "spells", "moment")
    }
    environment.filters |= {"counted": wording.counted, "number": "{:,}".format, "whole_dates": _whole_dates}
    environment.globals |= {
        "charts": charts,
        "promises": PROMISES,
        "drawn": drawn,
        "wording": wording,
        "colours": COLOURS,
    }
    return environment.get_template("page.html").render(report=report, version=version("batchcredal"))


def _whole_dates(text: str) -> Markup:
    """Wrap each date in a <time> element, so that the style sheet can stop a line from breaking at its hyphens."""
    return Markup(_DATE.sub(r"<time>\g<0></time>", str(escape(wording.visible(text)))))


def _shown(value: object) -> object:
    return wording.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value
