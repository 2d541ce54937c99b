"""Text ids that name one thing in two ways."""

from collections.abc import Sequence

import narwhals as nw
import polars as pl

from sensorleak_dagster.dataset.text_columns import date_spelling
from sensorleak_dagster.inputs.date_text import TEXT, format_of
from sensorleak_dagster.inputs.engines import Engine, Frame

_UUID = r"(?i)^\s*(urn:uuid:|\{)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\}?\s*$"


def loosened(text: nw.Expr) -> nw.Expr:
    """A text id without its leading zeros, spaces and letter case. Stable splits hash this, so it must not change."""
    return text.str.to_lowercase().str.replace_all("[\\s\u00a0]+", "").str.replace_all(r"^0+|\.0+$", "")


def without_spelling(engine: Engine, ids: Frame, columns: Sequence[str]) -> Frame:
    """Make `columns` `loosened`, and give accents, dates and UUIDs one form each."""
    for name in columns:
        # Most ids are just letters and digits, which have one form.
        if _first(engine, ids, name, "[^0-9A-Za-z_]"):
            ids = _in_one_form(engine, ids, name)
        ids = ids.with_columns(loosened(nw.col(name)))
    return ids


def _in_one_form(engine: Engine, ids: Frame, name: str) -> Frame:
    text = nw.col(name)
    if _first(engine, ids, name, "[^ -~]"):
        ids = engine.rewrite(ids, name, pl.col(name).str.normalize("NFKC").str.replace_all(r"\p{Cf}", ""))
    if format_of(_first(engine, ids, name, "[0-9]") or ""):
        dates = date_spelling(engine.values(ids.select(text.alias(TEXT))), None)
        if dates and len(dates.formats) > 1:
            ids = engine.rewrite(ids, name, dates.parse(name).cast(pl.String).fill_null(pl.col(name)))
    if _first(engine, ids, name, _UUID):
        hexadecimal = text.str.replace_all("(?i)urn:uuid:|[-{}]", "")
        ids = ids.with_columns(nw.when(text.str.contains(_UUID)).then(hexadecimal).otherwise(text).alias(name))
    return ids


def rounded_id(engine: Engine, ids: Frame, columns: Sequence[str]) -> str | None:
    """An id such as `8.944E+16`, as a spreadsheet rounds it, if others kept their digits."""
    for name in columns:
        rounded = _first(engine, ids, name, r"^[1-9]([.,][0-9]+)?[eE]\+[0-9]{2}$")
        if rounded and _first(engine, ids, name, "^[0-9]{12,}$"):
            return rounded
    return None


def _first(engine: Engine, ids: Frame, column: str, pattern: str) -> str | None:
    return engine.collect(ids.filter(nw.col(column).str.contains(pattern)).select(nw.col(column).min())).item()
