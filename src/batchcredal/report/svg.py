"""Making an SVG document fit to stand in a page beside others."""

import re
from xml.etree import ElementTree

from markupsafe import Markup

_REFERENCE = re.compile(r"^(#|url\(#)")
_FONT_SIZE = re.compile(r"[\d.]+px")


def inline_svg(document: str, prefix: str, css_class: str, description: str) -> Markup:
    """Its ids get the prefix. It is changed as a tree, since a class may be named anything that a pattern finds."""
    root = ElementTree.fromstring(document)
    for element in root.iter():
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
    """HTML needs no namespaces."""
    return name.rpartition("}")[2]


def _without_font_family(style: str) -> str:
    """The page's font is inherited."""
    kept = [rule.strip() for rule in style.split(";") if not rule.strip().startswith("font")]
    return "; ".join([*(f"font-size: {size}" for size in _FONT_SIZE.findall(style)), *kept])
