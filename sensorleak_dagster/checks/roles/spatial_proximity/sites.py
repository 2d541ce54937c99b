"""The sites of a table, in bands of latitude that each fit in memory."""

import math
from collections.abc import Sequence
from functools import lru_cache

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.checks.counting import ROWS
from sensorleak_dagster.checks.roles.spatial_proximity.distances import Sites
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.sampling import survey
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import POLARS, Frame
from sensorleak_dagster.stats import geo

MOST_SITES_AT_ONCE = 5_000_000
_SAMPLE_ROWS = 100_000


class SiteBands:
    def __init__(self, splits: Splits) -> None:
        self.splits = splits
        self.lat, self.lon = splits.coordinates()
        south, north, west, east = splits.extent(self.lat, self.lon)
        self.centre = (south + north) / 2, (west + east) / 2
        self._seldom_repeat = False
        self._edges = [-math.inf, *self._inner_edges(), math.inf]
        self.bands = range(len(self._edges) - 1)
        self._band = lru_cache(maxsize=3)(self._read_band)
        self.sites = lru_cache(maxsize=4)(self._sites)

    def nearest_first(self, band: int) -> list[tuple[float, int]]:
        """Each band, after the least distance in km between it and `band`."""
        edges = self._edges
        gaps = [
            (max(0.0, edges[other] - edges[band + 1], edges[band] - edges[other + 1]), other) for other in self.bands
        ]
        return [(gap * geo.KM_PER_DEGREE, other) for gap, other in sorted(gaps, key=lambda each: abs(each[1] - band))]

    def _inner_edges(self) -> Sequence[float]:
        if self.splits.in_memory or self.splits.rows <= MOST_SITES_AT_ONCE:
            return []
        sample = survey(self.splits, self.lat, self.lon, rows=_SAMPLE_ROWS)
        # Each site that was drawn only once stands for the many that were not drawn.
        rare = sample.select(self.lat, self.lon).drop_nulls().unique(keep="none")
        self._seldom_repeat = rare.height > 0.999 * sample.height
        bands = math.ceil(rare.height / sample.height * self.splits.rows / MOST_SITES_AT_ONCE)
        return sorted(set(np.quantile(rare[self.lat], np.arange(1, bands) / bands).tolist())) if bands > 1 else []

    def _read_band(self, band: int) -> pl.DataFrame:
        rows = self.splits.frame(self.lat, self.lon).drop_nulls()
        if len(self.bands) > 1:
            rows = rows.filter(nw.col(self.lat).is_between(self._edges[band], self._edges[band + 1], closed="left"))
        # A train site may be listed twice, and where few would be, grouping costs more than it saves.
        return self.splits.collect(
            rows.with_columns(nw.lit(1).alias(ROWS)) if self._seldom_repeat else self._grouped(rows)
        )

    def _grouped(self, rows: Frame) -> Frame:
        return rows.group_by(PARTITION, self.lat, self.lon).agg(nw.len().alias(ROWS))

    def _sites(self, band: int, partitions: tuple[int, ...], distinct: bool = False) -> Sites:
        sites = self._band(band).filter(pl.col(PARTITION).is_in(partitions))
        if distinct and self._seldom_repeat:
            sites = POLARS.collect(self._grouped(POLARS.upload(sites)))
        return Sites(sites, self.lat, self.lon, self.centre)
