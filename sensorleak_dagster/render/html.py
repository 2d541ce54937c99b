"""A report as HTML. The templates escape every value."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from sensorleak_dagster.finding import EVIDENCE_ROWS, Cell
from sensorleak_dagster.render import text
from sensorleak_dagster.render.markdown import sentence_parts
from sensorleak_dagster.render.picture import picture_uri


def _cell_text(value: Cell) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return "" if value is None else str(value)


_TEMPLATES = Environment(
    loader=PackageLoader("sensorleak_dagster.render"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    text=text, sentence_parts=sentence_parts, picture_uri=picture_uri, cell_text=_cell_text, EVIDENCE_ROWS=EVIDENCE_ROWS
)


def render(template: str, **values: object) -> str:
    """Fill in `page.html`, a whole file, or `report.html`, its body, which a notebook can show."""
    return _TEMPLATES.get_template(template).render(values)
