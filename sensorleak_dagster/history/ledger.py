"""The stored record of one table's rows, and how two such records are merged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, Self

import numpy as np
import polars as pl

from sensorleak_dagster.history.fingerprints import Hashes
from sensorleak_dagster.history.pairing import pair_rows

# The prefixes of the columns that hold fingerprints of entities, and of features as first and as last seen.
ENTITY, FIRST, LAST = "entity:", "first:", "last:"
SIDES = pl.Enum(["train", "validation", "test"])
KEPT_FEATURES = 50


@dataclass(frozen=True, kw_only=True)
class Ledger:
    """FORMAT.md describes each field and column. Times are microseconds since 1970."""

    rows: pl.DataFrame
    as_of: int
    digest: str
    row_id: list[str]
    features: dict[str, int]
    present_features: list[str]
    since: int
    generation: int = 0
    gap: Literal["lost", "renamed"] | None = None

    @property
    def is_baseline(self) -> bool:
        return self.as_of == self.since

    @property
    def present(self) -> pl.DataFrame:
        """The rows of the latest audit, in the order in which it gave them."""
        return self.rows.head(self.rows["side"].count())

    @property
    def entities(self) -> list[str]:
        return [column for column in self.rows.columns if column.startswith(ENTITY)]

    @property
    def test_rows(self) -> Hashes:
        """The identities of the latest audit's last split, ascending."""
        return self.rows["row"].filter(self.rows["side"] == "test").unique().sort().to_numpy()

    def latest(self, feature: str) -> pl.Series:
        """A feature's fingerprints as they were last seen."""
        first = self.rows[FIRST + feature]
        return self.rows.get_column(LAST + feature, default=first).fill_null(first).alias(first.name)

    def followed_by(self, later: "Ledger") -> Self:
        """Merge with a later ledger: first-seen values come from this one, and current values from `later`."""
        common = [FIRST + name for name in later.features if name in self.features]
        trained = pl.col("first_trained").is_not_null().alias("trained")
        partners = pair_rows(
            self.rows.with_columns(trained), later.rows.with_columns(trained), "row", "trained", common
        )
        features = dict(list((later.features | self.features).items())[: len(later.present_features) + KEPT_FEATURES])
        lasting = ["first_seen", "first_trained", *later.entities, *(FIRST + name for name in features)]
        old = self.rows.select("row", "last_seen", *(column for column in lasting if column in self.rows))
        partnered = old.select(pl.col(column).gather(partners) for column in lasting if column in old)
        rows = later.rows.select("row", "side", "last_seen").with_columns(
            pl.coalesce([side[column] for side in (partnered, later.rows) if column in side]) for column in lasting
        )
        for name in later.present_features:
            latest = later.latest(name)
            if (differs := latest != rows[FIRST + name]).any():
                rows = rows.with_columns(latest.set(~differs, None).alias(LAST + name))
        departed = old.filter(np.bincount(partners.drop_nulls(), minlength=old.height) == 0)
        return replace(
            self,
            rows=pl.concat([rows, departed], how="diagonal"),
            as_of=later.as_of,
            digest=later.digest,
            row_id=later.row_id,
            features=features,
            present_features=later.present_features,
            gap=self.gap or later.gap or ("renamed" if later.row_id != self.row_id else None),
        )

    def trimmed(self, departed_rows: int) -> Self:
        """Without the rows that left the table longest ago."""
        present = self.present
        departed = self.rows.slice(present.height)
        if departed.height <= departed_rows:
            return self
        return replace(self, rows=pl.concat([present, departed.top_k(departed_rows, by=["last_seen", "row"])]))

    def accepted(self) -> Self:
        """The ledger that the latest audit would have given, had it been the first."""
        rows = self.present.select(
            "row",
            "side",
            "last_seen",
            *self.entities,
            *(self.latest(name).head(self.present.height) for name in self.present_features),
            first_seen="last_seen",
            first_trained=pl.when(side="train").then("last_seen"),
        )
        return replace(
            self,
            rows=rows,
            features=dict.fromkeys(self.present_features, self.as_of),
            since=self.as_of,
            generation=self.generation + 1,
            gap=None,
        )


def reconcile(ledgers: Sequence[Ledger]) -> Ledger:
    """One ledger from those that concurrent or interrupted writers left side by side."""
    newest = max(ledgers, key=lambda ledger: (ledger.generation, ledger.since))
    # An audit that overlapped an acceptance still holds the old baseline, so only its present rows count.
    current = [
        ledger if ledger.generation == newest.generation else ledger.accepted()
        for ledger in ledgers
        if ledger.generation == newest.generation or ledger.as_of > newest.since
    ]
    merged = reduce(Ledger.followed_by, sorted(current, key=lambda ledger: ledger.as_of))
    return replace(merged, generation=newest.generation)
