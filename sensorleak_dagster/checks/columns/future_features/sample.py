"""Which rows are examined, and by which keys they are put into streams."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.checks.columns.future_features.streams import Streams, spread
from sensorleak_dagster.dataset.kinds import NUMERIC, Kind, features_of
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import as_matrix
from sensorleak_dagster.dataset.sampling import collect_sample
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.stretches import CLOSES, OPENS, STRETCH, stretches
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.arrays import Array

MOST_VALUES, _MOST_VALUES_OF_WHOLE_STREAMS, _LEAST_ROWS = 400_000, 25_000_000, 500
_SHORTEST_STRETCH, _FEWEST_STRETCHES = 300, 6
_PROBES = 32


class Key(NamedTuple):
    """Columns that group rows. If `sequential`, shifts may have run along them. `features` are the ones to examine."""

    columns: tuple[str, ...]
    sequential: bool
    features: Array


def scalar_features(splits: Splits) -> list[str]:
    return features_of(splits, *NUMERIC, Kind.TEXT, Kind.DURATION)


def sources(splits: Splits) -> list[str]:
    """The columns that a feature may have been computed from, features first. Ignored columns are among them."""
    policy = splits.policy
    left_out = {policy.split, policy.fold, policy.batch, *policy.entity_columns, *policy.stream_columns}
    shared = set.intersection(*(set(table.columns) for table in splits.tables)) - left_out - set(splits.features)
    dtypes = splits.dtypes(*(column for column in splits.tables[0].columns if column in shared))
    times = (policy.time, policy.window_start, policy.window_end)
    usable = [
        column
        for column, dtype in dtypes.items()
        if dtype.is_numeric() or dtype == nw.Boolean or (dtype == nw.String and column not in times)
    ]
    return [*scalar_features(splits), *usable]


def draw(splits: Splits, key: Sequence[str], columns: Sequence[str], most: int, *, whole: bool = False) -> pl.DataFrame:
    """About `most` rows by stream and time. If `whole`, streams are cut only where a few would not fit."""
    (time,), ids = splits.times(str(splits.policy.time))[1], splits.ids(*key)
    rows = splits.frame(ROW, time, *ids, *columns).drop_nulls([time, *ids])
    if splits.rows > most:
        longest = max(most // _FEWEST_STRETCHES, 2)
        shortest = longest if whole else min(_SHORTEST_STRETCH, most // 3)
        drawn = stretches(splits, rows.select(PARTITION, ROW, time, *ids), ids, time, most, shortest, longest)
        rows = rows.join(splits.engine.upload(drawn.select(PARTITION, ROW)), on=splits.table_order, how="semi")
        sample = collect_sample(splits, rows, thinned=True).join(drawn, on=[PARTITION, ROW])
    else:
        sample = collect_sample(splits, rows, thinned=False).with_columns(**{STRETCH: 0, OPENS: True, CLOSES: True})
    return sample.sort(*ids, time, *splits.table_order)


def as_streams(splits: Splits, key: Sequence[str], rows: pl.DataFrame, columns: list[str]) -> Streams:
    """Text becomes codes that all columns share, so that a shifted or filled state equals its source."""
    by, table = pl.col(*splits.ids(*key), STRETCH), rows.select(columns)
    starts = rows.select(pl.any_horizontal(by.ne_missing(by.shift()))).to_series().to_numpy()
    schema = table.schema
    if text := [name for name, dtype in schema.items() if dtype == pl.String]:
        words = pl.Enum(pl.concat(table[text].get_columns()).drop_nulls().unique().sort())
        table = table.with_columns(table[name].cast(words).to_physical() for name in text)
    values = as_matrix(table.with_columns(table[name].to_physical() for name in schema if schema[name].is_temporal()))
    time, partition, opens, closes = (
        rows[name].to_numpy() for name in (splits.times(str(splits.policy.time))[1][0], PARTITION, OPENS, CLOSES)
    )
    named = set(scalar_features(splits))
    features = np.flatnonzero([column in named for column in columns])
    return Streams(splits, tuple(key), columns, features, values, time, partition, starts, opens, closes)


def rows_of(splits: Splits, key: Sequence[str], *, whole: bool = False) -> pl.DataFrame:
    """The sample of all sources."""
    columns = splits.shared("sources", lambda: sources(splits))
    # A step that ignored the streams did so in all rows, so fewer show it.
    values = MOST_VALUES if key or not splits.policy.stream_columns else MOST_VALUES // 4
    most = max(_LEAST_ROWS, (_MOST_VALUES_OF_WHOLE_STREAMS if whole else values) // max(len(columns), 1))
    return splits.shared(("stretches", whole, *key), lambda: draw(splits, key, columns, most, whole=whole))


def streams_of(splits: Splits, key: Sequence[str], *, whole: bool = False) -> Streams:
    columns, rows = splits.shared("sources", lambda: sources(splits)), rows_of(splits, key, whole=whole)
    return splits.shared(("streams", whole, *key), lambda: as_streams(splits, key, rows, columns))


def declared_keys(splits: Splits) -> list[tuple[str, ...]]:
    """The stream, each entity, the batch, and no key at all."""
    policy = splits.policy
    return list(
        dict.fromkeys([policy.stream_columns, *policy.entity_keys, (policy.batch,) if policy.batch else (), ()])
    )


def undeclared_keys(streams: Streams) -> Iterator[Key]:
    """The features that rows may have been grouped by.

    Such a feature tells rows of equal time apart, or else makes some other features steadier than time order does.
    """
    splits, shares_times = streams.splits, np.mean(np.diff(streams.time) == 0) > 0.3
    dtypes = splits.dtypes(*(streams.columns[feature] for feature in streams.features))
    for column, (name, dtype) in zip(streams.features, dtypes.items(), strict=True):
        if not (is_text := dtype == nw.String) and not (dtype.is_integer() and not splits.policy.stream_columns):
            continue
        order = np.argsort(streams.values[:, column], kind="stable")
        same = np.diff(streams.values[order, column]) == 0
        rows, following = order[:-1][same], order[1:][same]
        if not 0.1 * len(order) <= len(rows) < len(order) - 1:
            continue
        returns = np.flatnonzero(following > rows + 1)
        probes, others = spread(returns, _PROBES), streams.features[streams.features != column]
        along, across = (
            np.abs(streams.values[to[probes]] - streams.values[rows[probes]]) for to in (following, rows + 1)
        )
        steadier = np.sum(along < across if is_text else (along == 0) & (across > 0), axis=0) >= 0.75 * len(probes)
        distinct_times = np.mean(streams.time[following] == streams.time[rows]) < 0.01
        if shares_times and distinct_times:
            yield Key((name,), True, others)
        elif steadier[others].any() and (is_text or len(returns)):
            # Where a key seldom changes, a shift along it shows in time order too.
            yield Key((name,), is_text and distinct_times and 5 * len(returns) > len(rows), others[steadier[others]])
