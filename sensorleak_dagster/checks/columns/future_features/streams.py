"""Consecutive rows of each stream in time order, and the test of a formula against a column."""

from collections.abc import Sequence
from functools import cached_property, partial

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.numeric import as_matrix, numeric_features
from sensorleak_dagster.dataset.sampling import collect_sample, survey
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, evidence_of_hits, least_evidence
from sensorleak_dagster.stats.rounding import Precision
from sensorleak_dagster.wording import quote

MOST_VALUES, MOST_VALUES_OF_LONG_GROUPS, LEAST_ROWS = 600_000, 25_000_000, 500
MOST_UNDECLARED_KEYS = 3
# The longest lag, and the longest period of a cycle, that is looked for.
LONGEST_SHIFT = 1_500
_PROBES, _SURVEY_ROWS = 32, 1_000
_MOST_TURNS = 12
_CHART_ROWS = 60


def keys_of(splits: Splits) -> list[tuple[str, ...]]:
    """What rows may have been grouped by: the stream, an entity, the batch, nothing, or a feature that names things."""
    policy, dtypes = splits.policy, splits.dtypes(*splits.features)
    names = [
        column
        for column, dtype in dtypes.items()
        if dtype == nw.String or (dtype.is_integer() and not policy.stream_columns and column != policy.time)
    ]
    sample = survey(splits, *names, rows=_SURVEY_ROWS) if names else pl.DataFrame()
    repeating = [name for name in names if 1 < sample[name].n_unique() <= 0.9 * sample.height]
    # Text is likelier to be a name than a number is.
    undeclared = sorted(repeating, key=lambda name: dtypes[name] != nw.String)[:MOST_UNDECLARED_KEYS]
    declared = [policy.stream_columns, *policy.entity_keys, (policy.batch,) if policy.batch else (), ()]
    return list(dict.fromkeys([*declared, *((name,) for name in undeclared)]))


def _sources(splits: Splits) -> list[str]:
    """The numeric columns that a feature may have been computed from, features first."""
    policy = splits.policy
    left_out = {policy.split, policy.fold, *policy.entity_columns, *policy.stream_columns, *(policy.ignore or ())}
    shared = set.intersection(*(set(table.columns) for table in splits.tables)) - left_out - set(splits.features)
    others = [column for column in splits.tables[0].columns if column in shared]
    numeric = [column for column, dtype in splits.dtypes(*others).items() if dtype.is_numeric() or dtype == nw.Boolean]
    return [*numeric_features(splits), *numeric]


def _near_the_end(splits: Splits, order: Sequence[str], rows: int) -> nw.Expr:
    """A quick filter that keeps somewhat more than the last `rows` rows, so that only those need sorting."""
    sample = survey(splits, *order, rows=_SURVEY_ROWS).drop_nulls().sort(order)
    kept = 2 * rows * _SURVEY_ROWS // splits.rows + 20
    if kept >= sample.height:
        return ~nw.col(order[0]).is_null()
    *ids, time = order
    cutoff = sample.row(-kept, named=True)
    later = nw.col(time) >= cutoff[time]
    for name in reversed(ids):
        later = (nw.col(name) > nw.lit(cutoff[name])) | ((nw.col(name) == nw.lit(cutoff[name])) & later)
    return later


class Streams:
    """The last rows of the table by key and time. `first` and `end` bound the stream of each row."""

    def __init__(self, splits: Splits, key: Sequence[str], values: int) -> None:
        self.splits, self.key = splits, tuple(key)
        self.columns = splits.shared("sources", lambda: _sources(splits))
        self.features = range(len(numeric_features(splits)))
        self.clock, (time,) = splits.times(str(splits.policy.time))
        ids, limit = splits.ids(*key), max(LEAST_ROWS, values // len(self.columns))
        order = [*ids, time, *splits.table_order]
        frame = splits.frame(ROW, time, *ids, *self.columns).drop_nulls([time, *ids])
        self.partial = splits.rows > limit
        if self.partial:
            frame = frame.filter(_near_the_end(splits, [*ids, time], limit)).top_k(limit, by=order)
        rows = collect_sample(splits, frame, thinned=self.partial).sort(order)
        self.time = rows[time].to_numpy()
        self.heldout = np.isin(rows[PARTITION].to_numpy(), splits.heldout_partitions)
        self.values = as_matrix(rows.select(self.columns))
        self.starts = np.zeros(rows.height, dtype=bool)
        self.starts[:1] = True
        for name in ids:
            self.starts[1:] |= (rows[name][1:] != rows[name][:-1]).to_numpy()
        bounds = np.append(np.flatnonzero(self.starts), rows.height)
        self.first, self.end = (np.repeat(edge, np.diff(bounds)) for edge in (bounds[:-1], bounds[1:]))
        self.row = np.arange(rows.height)
        self._grains: dict[int, float] = {}

    @cached_property
    def precision(self) -> Precision:
        return Precision(self.values)

    @cached_property
    def tick(self) -> Array:
        """Each row's number, had no row been dropped from a regular clock. With any other clock, its position."""
        steps = np.diff(self.time, prepend=self.time[:1]).astype(float)
        ticks = np.where(self.starts, 1, steps / np.median(steps[~self.starts]))
        regular = np.mean((np.abs(ticks - ticks.round()) < 0.1) & (ticks > 0.5)) > 0.95
        return np.cumsum(ticks.round().clip(1, 2 * LONGEST_SHIFT)).astype(int) - 1 if regular else self.row

    @property
    def declared(self) -> bool:
        return self.key in (self.splits.policy.stream_columns, *self.splits.policy.entity_keys, ())

    @property
    def sequential(self) -> bool:
        """Whether shifts and windows may have run along these streams. An undeclared key must part equal times."""
        if self.starts.all() or self.declared:
            return not self.starts.all()
        named = self.splits.dtypes(*self.key)[self.key[0]] == nw.String
        shares_times = len(np.unique(self.time)) < len(self.time)
        return bool(np.diff(self.time)[~self.starts[1:]].all() and (named or shares_times))

    @property
    def per_key(self) -> str:
        return f" per {' and '.join(map(quote, self.key))}" if self.key else ""

    def shifted(self, values: Array, rows: int) -> Array:
        """Each row's value from `rows` rows later in its stream, or NaN."""
        there = self.row + rows
        inside = (there >= self.first) & (there < self.end)
        return np.where(inside, values[np.where(inside, there, 0)], np.nan)

    def unbroken(self, first: int, last: int) -> Array:
        """The rows for which none is known to be lost between themselves and those `first` and `last` rows later."""
        skipped = self.tick - self.row
        return ~(self.shifted(skipped, last) > self.shifted(skipped, min(first, 0)))

    def changes(self, column: int) -> Array:
        """The rows whose value differs from the one before."""
        values = self.values[:, column]
        return np.abs(values - self.shifted(values, -1)) > 2 * self.precision.noise[column]

    def grain(self, column: int) -> float:
        """The last decimal place of a column, or the least gap between its levels, such as 0 and 100, or thirds."""
        if column not in self._grains:
            gaps = np.diff(np.unique(self.values[:, column]))
            gaps = gaps[gaps > self.precision.noise[column]]
            levelled = 0 < len(gaps) < len(self.time) / 2
            self._grains[column] = float(gaps.min() if levelled else self.precision.step[column])
        return self._grains[column]

    def slack(self, feature: int, source: int, terms: float = 1) -> float:
        """How far a feature may lie from its formula, which adds up `terms` values of the source."""
        precision = self.precision
        # A source with fewer decimals than the feature was not rounded afterwards.
        rounded = precision.step[source] <= precision.step[feature]
        return float(precision.slack[feature] + terms * (precision.slack if rounded else precision.noise)[source])

    def follows(
        self, feature: int, formula: Array, reach: tuple[int, int], informative: Array, slack: float, tried: int
    ) -> bool:
        """Whether a feature equals a formula beyond chance, in the rows where only the future could tell its value.

        `reach` is the offset of the first and last row that it reads. Rows that were dropped in between break some
        matches, so the fewer that chance would give, the fewer are needed.
        """
        values = self.values[:, feature]
        errors = np.abs(values - formula)
        known = ~np.isnan(errors)
        informative = informative & (self.shifted(self.time, reach[1]) > self.time)
        # A sensor at rest fits the formulas of any other that rests.
        rest = np.nanmedian(values)
        active = (values != rest) | (np.abs(formula - rest) > slack)
        for rows in (known, known & self.unbroken(*reach)):
            if not (trials := int(np.sum(informative & rows))):
                continue
            hits = informative & rows & (errors <= slack)
            share = min(np.mean(errors[rows & some] <= slack) for some in (rows, informative, informative | active))
            # A guessed key, such as a mode, keeps runs of neighbours together, and so fits many rows by accident.
            if share < (0.5 if self.declared else 0.95):
                continue
            chance = max(
                self._at_random(values, formula, np.flatnonzero(informative & rows), slack),
                self._from_the_past(formula, np.flatnonzero(hits), reach[1] - reach[0], slack),
                np.sum(informative & rows & ~hits & (errors <= 5 * slack)) / 4 / trials,
            )
            likely = share >= min(20 * chance, 0.9)
            if likely and evidence_of_hits(np.full(hits.sum(), chance), trials) >= least_evidence(MECHANISMS * tried):
                return True
        return False

    def _at_random(self, values: Array, formula: Array, rows: Array, slack: float) -> float:
        """How often the formula at these rows gives the value of some other row of their stream."""
        draws = np.resize(rows, max(len(rows), _SURVEY_ROWS))
        others = np.random.default_rng(0).integers(self.first[draws], self.end[draws] - 1)
        errors = np.abs(values[others + (others >= draws)] - formula[draws])
        return float(np.fmax(np.mean(errors[~np.isnan(errors)] <= slack), 1 / (len(rows) + 2)))

    def _from_the_past(self, formula: Array, rows: Array, span: int, slack: float) -> float:
        """How often the formula repeats itself, as it does for sensors that take turns. A cycle is no secret at all."""
        # A formula that overlaps its earlier self repeats that for no other reason.
        overlap, rows = min(span, len(rows) // 8), spread(rows, 4 * _PROBES)
        earlier = rows[:, None] - np.arange(1, min(LONGEST_SHIFT, len(formula)))
        errors = np.where(earlier >= self.first[rows, None], np.abs(formula[earlier] - formula[rows, None]), np.nan)
        compared = np.count_nonzero(~np.isnan(errors), axis=0)
        repeats = np.where(compared >= len(rows) / 2, np.count_nonzero(errors <= slack, axis=0) / compared, 0)
        return 1 if repeats.max() >= 0.95 else float(repeats[overlap : overlap + _MOST_TURNS].max(initial=0))

    def leaders(self, source: int) -> dict[int, int]:
        """The columns that seem to hold the source's values some rows early, each with that number of rows."""
        values, precision = self.values[:, source], self.precision
        # Columns that were rounded alike stay equal, so that a change in the last decimal can also tell.
        alike = precision.step == precision.step[source]
        slack = np.where(alike, precision.noise + precision.noise[source], precision.slack + precision.slack[source])
        leaps = np.abs(values - self.shifted(values, -1)) > 2 * precision.slack[source]
        probes = spread(np.flatnonzero(leaps if leaps.sum() >= _PROBES else self.changes(source)), _PROBES)
        shifts = np.arange(1, max(min(LONGEST_SHIFT, 20_000 // len(self.columns) + 24, len(values)), 2))
        found: dict[int, int] = {}
        # A shift was counted in rows, but some of those may be gone by now.
        for place in (self.row, self.tick) if (self.tick != self.row).any() else (self.row,):
            matches, compared = np.zeros((len(shifts), len(self.columns))), np.zeros((len(shifts), 1))
            for probe in probes:
                rows = np.searchsorted(place, place[probe] - shifts)
                there = np.flatnonzero((place[rows] == place[probe] - shifts) & (rows > self.first[probe]))
                now, before = (np.abs(self.values[rows[there] - n] - values[probe - n]) <= slack for n in (0, 1))
                matches[there] += now & before
                compared[there] += 1
            shares = matches / (compared + 1) * (matches >= 3)
            found |= {int(at): int(shifts[shares[:, at].argmax()]) for at in np.flatnonzero(shares.max(axis=0) > 0.5)}
        return {at: rows for at, rows in found.items() if at != source}

    def culprit(self, feature: int, mechanism: str, formula: str, source: int, row: int) -> Culprit:
        """`formula` completes "The column is …". The chart shows the rows around `row`."""
        chart = partial(self._chart, feature, source, row)
        return Culprit(self.columns[feature], mechanism, f"{{is}} {formula}", chart)

    def _chart(self, feature: int, source: int, row: int) -> Plot:
        rows = np.arange(max(self.first[row], row - _CHART_ROWS), min(self.end[row], row + _CHART_ROWS))
        times = self.clock.positions(pl.Series(self.time[rows]))
        traces = [
            Trace(self.columns[feature], "leak", times, self.values[rows, feature].tolist(), joined=True),
            Trace(self.columns[source], "train", times, self.values[rows, source].tolist()),
        ]
        return Plot(f"{self.columns[feature]} runs ahead of its source", str(self.splits.policy.time), "value", traces)


def streams_of(splits: Splits, key: Sequence[str]) -> Streams:
    return splits.shared(("streams", *key), lambda: Streams(splits, key, MOST_VALUES))


def spread(rows: Array, most: int) -> Array:
    """At most `most` of the rows. An even stride could fall in step with a cycle."""
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False)) if len(rows) > most else rows
