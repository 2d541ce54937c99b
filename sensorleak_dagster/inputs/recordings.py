"""Many text files, each a recording, as one table."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.sheets import Sheet
from sensorleak_dagster.wording import listing, quote

RECORDING = "recording"


def joined(sheets: Mapping[str, Sheet]) -> Sheet:
    """From each file's path and table. The column `recording` holds the path, unless the files have one."""
    (first_path, first), *_ = sheets.items()
    for path, sheet in sheets.items():
        differing = sorted(set(first.cells.columns) ^ set(sheet.cells.columns))
        if differing or sheet.separator != first.separator:
            what = f"the columns {listing(differing)}" if differing else "their separator"
            raise LeakageInputError(
                f"The files {quote(first_path[-50:])} and {quote(path[-50:])} differ in {what}. "
                "Give all files one header and one separator."
            )
    if RECORDING in first.cells.columns:
        return replace(first, cells=pl.concat([sheet.cells for sheet in sheets.values()], how="diagonal"))
    parts = [sheet.cells.with_columns(pl.lit(path).alias(RECORDING)) for path, sheet in sheets.items()]
    return replace(first, cells=pl.concat(parts, how="diagonal", rechunk=True), added=(RECORDING,))
