"""Latitude and longitude columns as degrees."""

from typing import NamedTuple

import narwhals as nw
import polars as pl

from sensorleak_dagster.dataset.recipes import Recipe
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.inputs.tables import Table
from sensorleak_dagster.wording import quote


class Extent(NamedTuple):
    south: float
    north: float
    west: float
    east: float


def degrees_recipe(source: str) -> Recipe:
    def prepare(table: Table, frame: Frame, name: str) -> Frame:
        if table.dtype(source).is_numeric() or table.dtype(source) == nw.Unknown:
            return frame
        text = pl.col(name).cast(pl.String).str.strip_chars()
        # No coordinate reaches a thousand, so a comma marks decimals.
        number = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        unread = table.engine.values(frame.select(name)).filter(number.is_null(), text != "").head(1).collect()
        if unread.height:
            raise LeakageInputError(
                f"Cannot read {quote(unread.item())} in {quote(source)} as a coordinate. Give decimal degrees."
            )
        return table.engine.rewrite(frame, name, number)

    return Recipe(source, lambda _, column: column.cast(nw.Float64).fill_nan(None), prepare)


def coordinate_extremes(frame: Frame, lat: str, lon: str) -> Frame:
    return frame.select(
        south=nw.col(lat).min(), north=nw.col(lat).max(), west=nw.col(lon).min(), east=nw.col(lon).max()
    )


def refuse_off_globe(extent: Extent, lat: str, lon: str) -> None:
    south, north, west, east = extent
    if max(-south, north) > 90:
        raise LeakageInputError(
            f"{quote(lat)} holds {south if -south > north else north:g}, and a latitude lies within ±90 degrees. "
            "Are `lat` and `lon` swapped? If not, convert the column to degrees.",
            field="lat",
        )
    if west < -180 or east > 360:
        raise LeakageInputError(
            f"{quote(lon)} holds {west if west < -180 else east:g}, and a longitude lies within -180 to 360 degrees. "
            "Convert the column to degrees, and make codes for unknown positions null.",
            field="lon",
        )
