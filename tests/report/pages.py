"""A result's HTML, as a browser reads it."""

import base64
import io

from bs4 import BeautifulSoup
from PIL import Image

OURS = {"div", "p", "b", "table", "thead", "tbody", "tr", "th", "td", "img", "details", "summary"}


def page(result):
    parsed = BeautifulSoup(result._repr_html_(), "html.parser")
    assert {tag.name for tag in parsed.find_all()} <= OURS
    return parsed


def tables(result):
    return [[[cell.text for cell in row.find_all()] for row in each.find_all("tr")] for each in page(result)("table")]


def figures(result):
    """The PNGs' bytes, by name."""
    found = {
        tag["alt"]: base64.b64decode(tag["src"].removeprefix("data:image/png;base64,")) for tag in page(result)("img")
    }
    assert all(Image.open(io.BytesIO(content)).format == "PNG" for content in found.values())
    return found


def warnings(result):
    """As the repr, the HTML and the frame give them."""
    lines = [*repr(result).splitlines()], [tag.text for tag in page(result)("p")]
    shown = [" ".join(line[9:] for line in each if line.startswith("Warning: ")) for each in lines]
    frame = result.to_pandas()
    return [*shown, *(set(frame["warnings"]) if "warnings" in frame else [""])]
