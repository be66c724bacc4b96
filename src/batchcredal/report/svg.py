"""Adapt an SVG document so that it can be embedded in an HTML page beside others."""

import re
from collections.abc import Mapping
from xml.etree import ElementTree

from markupsafe import Markup

_REFERENCE = re.compile(r"^(#|url\(#)")
_COLOUR = re.compile(r"#[0-9a-f]{6}")
_FONT_SIZE = re.compile(r"[\d.]+px")


def inline_svg(document: str, prefix: str, css_class: str, description: str, colours: Mapping[str, str]) -> Markup:
    """Return the document as an inline <svg> element, with `prefix` on its ids to keep them unique in the page.

    Each of the `colours` becomes the CSS variable of its name. The document is edited as an XML tree and not as text,
    since a class's name could match any text pattern.
    """
    root = ElementTree.fromstring(document)
    variables = {colour: f"var(--{name})" for name, colour in colours.items()}
    for element in root.iter():
        if style := element.get("style"):
            element.set("style", _COLOUR.sub(lambda found: variables.get(found[0], found[0]), style))
        element.tag = _local(element.tag)
        element.attrib = {_local(name): _REFERENCE.sub(rf"\g<1>{prefix}-", value) for name, value in element.items()}
        if (own_id := element.attrib.pop("id", None)) and element.tag != "g":
            element.set("id", f"{prefix}-{own_id}")
        if element.tag == "text":
            element.set("style", _without_font_family(element.get("style", "")))
    for parent in list(root.iter()):
        # A style sheet would apply to the whole page.
        parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
    root.attrib = {"viewBox": root.attrib["viewBox"], "class": css_class, "role": "img", "aria-label": description}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _local(name: str) -> str:
    """Strip the XML namespace from a name, since HTML needs none."""
    return name.rpartition("}")[2]


def _without_font_family(style: str) -> str:
    """Remove every font rule but the size from a style, so that the text inherits the page's font."""
    kept = [rule.strip() for rule in style.split(";") if not rule.strip().startswith("font")]
    return "; ".join([*(f"font-size: {size}" for size in _FONT_SIZE.findall(style)), *kept])
