"""A report as HTML. The templates escape every value."""

import os
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from sensorleak_dagster.render import text
from sensorleak_dagster.render.markdown import sentence_parts
from sensorleak_dagster.render.picture import picture_uri
from sensorleak_dagster.storage import explaining, open_location, replacing

_TEMPLATES = Environment(
    loader=PackageLoader("sensorleak_dagster.render"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(text=text, sentence_parts=sentence_parts, picture_uri=picture_uri)


def render(template: str, **values: object) -> str:
    """Fill in a template. `report.html` is the body of `page.html`, and what a notebook shows."""
    return _TEMPLATES.get_template(template).render(values)


def save(page: str, path: str | os.PathLike[str]) -> Path:
    """Write a page to a file or a URL, and give its absolute path."""
    with explaining("Cannot write the report"):
        files, file = open_location(path)
        with replacing(files, file) as stream:
            stream.write(page.encode(errors="replace"))
    return Path(file)
