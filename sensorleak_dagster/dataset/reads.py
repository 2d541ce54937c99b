"""The record of what a check has read, from which its coverage is stated."""

from dataclasses import dataclass, field
from typing import Self

import polars as pl


@dataclass
class Reads:
    """`samples` names the rows of each sample that was drawn. Without any, whole columns were read."""

    columns: dict[str, None] = field(default_factory=dict)
    samples: dict[int, pl.DataFrame] = field(default_factory=dict)
    # Whether a sample left out rows that could have been examined.
    thinned: bool = False

    def add(self, other: Self) -> None:
        self.columns |= other.columns
        self.samples |= other.samples
        self.thinned |= other.thinned

    def rows(self, every: int) -> int:
        """How many different rows were read, of `every` one."""
        heights = [sample.height for sample in self.samples.values()]
        if len(heights) < 2 or every in heights:
            return max(heights, default=every)
        return pl.concat(self.samples.values(), how="vertical_relaxed").n_unique()
