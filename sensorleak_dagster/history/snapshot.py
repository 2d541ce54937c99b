"""The fingerprints of the rows that one audit sees."""

import json
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
import polars as pl

from sensorleak_dagster.checks.base import Missing
from sensorleak_dagster.checks.counting import count_missing
from sensorleak_dagster.dataset.kinds import BOOKKEEPING, features_of
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.history.fingerprints import Hashes, combine, fingerprint
from sensorleak_dagster.history.ledger import ENTITY, FIRST, SIDES, Ledger
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.workers import in_threads

_BLOCK_ROWS = 65_536
MOST_COLLECTED_VALUES = 100_000_000


def row_id_of(policy: Policy) -> list[str]:
    """The columns that identify a row from one audit to the next."""
    default = [*policy.entity_columns, *policy.stream_columns, policy.time or policy.window_start]
    if columns := sorted(set(filter(None, policy.row_id or default))):
        return columns
    raise LeakageInputError("A history needs an id for each row. Name `row_id`, or `entity` and `time`, in the policy.")


@dataclass(frozen=True)
class Snapshot:
    """`places` says where each row of `rows` is in the audited data, and what users call it. It is never stored."""

    rows: pl.DataFrame
    places: pl.DataFrame
    row_id: list[str]
    features: list[str]
    # Features that only say when the table was loaded.
    load_times: list[str]
    missing: Missing
    # Equal for two audits of the very same table.
    digest: str

    @classmethod
    def of(cls, splits: Splits) -> "Snapshot":
        """Computed once per audit. Each check that asks is credited with the columns that were read."""
        return splits.shared("snapshot", lambda: cls._read(splits))

    @classmethod
    def _read(cls, splits: Splits) -> "Snapshot":
        policy, row_id = splits.policy, row_id_of(splits.policy)
        normalized = {column: splits.ids(column)[0] for column in (*row_id, *policy.entity_columns)}
        readers = {column: pl.col(name) for column, name in normalized.items()}
        for column in normalized.keys() & {policy.time, policy.window_start, policy.window_end}:
            clock, (normalized[column],) = splits.times(column)
            readers[column] = clock.restore(pl.col(normalized[column]))
        identity = {normalized[column]: column for column in row_id}
        # New rows can change how text is read, as when they show which number is the day.
        written = {name: splits.as_written(name) for name in splits.features}
        table = _collect(splits, [*normalized.values(), *splits.features, *written.values()]).drop_nulls(list(identity))
        ids = {column: table.select(reader).to_series() for column, reader in readers.items()}
        hashes = {column: fingerprint(values) for column, values in ids.items()}

        rows = {
            "row": pl.Series(combine(hashes[column] for column in row_id)),
            "side": _sides(splits, table[PARTITION]),
        }
        for key in map(sorted, policy.entity_keys):
            unknown = table.select(pl.any_horizontal(readers[column].is_null() for column in key)).to_series()
            rows[ENTITY + json.dumps(key)] = pl.Series(combine(hashes[column] for column in key)).set(unknown, None)
        features = in_threads(_short_fingerprint, [table[written[name]] for name in splits.features])
        rows |= {FIRST + name: each for name, each in zip(splits.features, features, strict=True)}
        places = pl.DataFrame(
            [table[PARTITION], table[ROW], *(ids[column].alias(f"id {number}") for number, column in enumerate(row_id))]
        )
        frame = pl.DataFrame(rows)
        digest = _digest(frame, fingerprint(table[ROW]), [row_id, *map(str, table.dtypes)])
        load_times = [name for name in splits.features if _is_load_time(splits, table, name, frame[FIRST + name])]
        return cls(frame, places, row_id, splits.features, load_times, count_missing(splits, identity), digest)

    def ledger(self, as_of: int) -> Ledger:
        """The ledger of this audit alone."""
        now = pl.lit(as_of, pl.Int64)
        return Ledger(
            rows=self.rows.with_columns(first_seen=now, last_seen=now, first_trained=pl.when(side="train").then(now)),
            as_of=as_of,
            since=as_of,
            digest=self.digest,
            row_id=self.row_id,
            features=dict.fromkeys(self.features, as_of),
            present_features=self.features,
        )


def _short_fingerprint(column: pl.Series) -> pl.Series:
    # Blocks of floats stay in the processor's cache. Other types are judged as a whole.
    size = _BLOCK_ROWS if column.dtype.is_float() else len(column) + 1
    blocks = (column[at : at + size] for at in range(0, len(column) + 1, size))
    return pl.Series(np.concatenate([fingerprint(block, rounded=True).astype(np.uint32) for block in blocks]))


def _collect(splits: Splits, columns: list[str]) -> pl.DataFrame:
    values = splits.rows * len(set(columns))
    if not splits.in_memory and values > MOST_COLLECTED_VALUES:
        raise LeakageInputError(
            f"History fingerprints each value in this process, and fetches at most {MOST_COLLECTED_VALUES:,} from "
            f"{splits.engine.name}; the ids and features hold {values:,}. Name fewer `features`, or audit by partition."
        )
    table = splits.collect(splits.frame(ROW, *columns))
    return table if splits.in_memory else table.sort(splits.table_order)


def _is_load_time(splits: Splits, table: pl.DataFrame, name: str, hashes: pl.Series) -> bool:
    """A time that is equal in all rows tells a model nothing, unlike one that varies, such as a last service."""
    if splits.policy.features or table[name].has_nulls():
        return False
    if table[name].dtype == pl.Datetime:
        # Splits in assets of their own are loaded one after another.
        return table.n_unique([PARTITION, name]) == table[PARTITION].n_unique()
    return hashes.min() == hashes.max() and name in features_of(splits, *BOOKKEEPING)


def _sides(splits: Splits, partitions: pl.Series) -> pl.Series:
    sides = ["train"] * len(splits.layout.sizes)
    for pair in splits.pairs:
        for partition in pair.heldout:
            sides[partition] = "validation" if pair.middle else "test"
    return pl.Series(sides, dtype=SIDES).gather(partitions)


def _digest(rows: pl.DataFrame, weights: Hashes, labels: object) -> str:
    sums = {column.name: int(weights @ column.to_physical().fill_null(0).cast(pl.UInt64).to_numpy()) for column in rows}
    return blake2b(repr([labels, sums]).encode(), digest_size=16).hexdigest()
