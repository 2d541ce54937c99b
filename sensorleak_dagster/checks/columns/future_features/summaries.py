"""Sums, means, extremes and counts over a whole entity or period, copied to each of its rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from sensorleak_dagster.checks.columns.future_features.shifts import lags
from sensorleak_dagster.checks.columns.future_features.streams import LONGEST_SHIFT, Streams, spread
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.dataset.sampling import survey
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, evidence_of_hits, least_evidence
from sensorleak_dagster.wording import quote

# From short to long, each with its length and the shift that puts its start on a boundary of that length.
_PERIODS = {
    "minute": ("1m", "0d"),
    "hour": ("1h", "0d"),
    "day": ("1d", "0d"),
    "week": ("1w", "0d"),
    "week from Sunday": ("1w", "1d"),
    "month": ("1mo", "0d"),
    "quarter": ("1q", "0d"),
    "year": ("1y", "0d"),
}
_MOST_GROUPS, _FEW_GROUPS = 200, 8
# The share of the groups that must match, unless single matches are far beyond chance.
_MOST = 0.8
_MOST_RUN_COLUMNS = 40


def summaries(streams: Streams) -> Iterator[Culprit]:
    changes = _changes(streams)
    steady = np.flatnonzero(np.count_nonzero(changes, axis=0) < 0.9 * np.count_nonzero(~streams.starts))
    steady = steady[[streams.columns[feature] not in streams.key for feature in steady]]
    if not len(steady):
        return
    periods = {words: _Groups(streams, starts, words) for words, starts in _period_starts(streams).items()}
    tried = len(steady) * len(streams.columns)
    unexplained = []
    for feature in steady.tolist():
        fitting = [groups for groups in periods.values() if not (changes[:, feature] & ~groups.starts).any()]
        longest = min(fitting, key=lambda groups: groups.number, default=None)
        if longest and (culprit := _summary(longest, feature, tried)):
            yield culprit
        elif not longest or longest.number > 1.5 * np.count_nonzero(changes[:, feature] | streams.starts):
            unexplained.append(feature)
    # Shifts, trips and other spans of the user's own show as runs of one value. The longest runs are the likeliest.
    unexplained.sort(key=lambda feature: np.count_nonzero(changes[:, feature]))
    for feature in [at for at in unexplained if len(np.unique(streams.values[:2000, at])) > 2][:_MOST_RUN_COLUMNS]:
        if culprit := _summary(_Groups(streams, changes[:, feature] | streams.starts, None), feature, tried):
            yield culprit


def needs_more_rows(streams: Streams) -> bool:
    """Whether some feature changes so rarely that the rows at hand hold too few whole groups."""
    if not streams.partial:
        return False
    steady = np.count_nonzero(_changes(streams) | streams.starts[:, None], axis=0) < _FEW_GROUPS
    if not steady.any():
        return False
    columns = [streams.columns[feature] for feature in np.flatnonzero(steady)]
    sample = survey(streams.splits, *columns, rows=1_000)
    return any(sample[column].drop_nulls().n_unique() > 2 for column in columns)


def _changes(streams: Streams) -> Array:
    """For each row and feature, whether the value differs from the one before in its stream."""
    values = streams.values[:, : len(streams.features)]
    changes = np.zeros(values.shape, dtype=bool, order="F")
    absent = np.isnan(values)
    changes[1:] = (values[1:] != values[:-1]) & ~(absent[1:] & absent[:-1]) & ~streams.starts[1:, None]
    return changes


def _period_starts(streams: Streams) -> dict[str, Array]:
    """The first rows of each kind of group, under the words for it. Of two kinds that group alike, the first counts."""
    starts = {"": streams.starts}
    if streams.clock.kind in ("naive times", "zoned times"):
        time = streams.clock.restore(pl.col("time")).dt.replace_time_zone(None)
        floors = pl.DataFrame({"time": streams.time}).select(
            **{name: time.dt.offset_by(shift).dt.truncate(length) for name, (length, shift) in _PERIODS.items()}
        )
        turns = floors.select((pl.all() != pl.all().shift()).fill_null(True))
        starts = {f"calendar {name}": turns[name].to_numpy() | streams.starts for name in _PERIODS} | starts
        if streams.key and streams.starts.sum() > 1:
            starts = {"": streams.starts} | starts
    return {words: rows for words, rows in starts.items() if not rows.all()}


@dataclass(frozen=True)
class _Groups:
    """Runs of consecutive rows. `period` is None where the runs are only known by their value."""

    streams: Streams
    starts: Array
    period: str | None

    @cached_property
    def number(self) -> int:
        return int(np.count_nonzero(self.starts))

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The first row and the end of some groups that span time."""
        first = np.flatnonzero(self.starts)
        end = np.append(first[1:], len(self.starts))
        most = np.clip(4_000 // len(self.streams.columns), 3 * _FEW_GROUPS, _MOST_GROUPS)
        chosen = spread(np.flatnonzero(self.streams.time[end - 1] > self.streams.time[first]), most)
        return first[chosen], end[chosen]

    @cached_property
    def whole(self) -> dict[str, Array]:
        return _statistics(self.streams.values, *self.bounds)

    def at_first(self, source: int) -> dict[str, Array]:
        """The statistics of what was known at each group's first time."""
        first, time = self.bounds[0], self.streams.time
        ticks = np.flatnonzero(np.diff(time) != 0) + 1
        return _statistics(self.streams.values[:, source], first, ticks[np.searchsorted(ticks, first, "right")])


def _statistics(values: Array, first: Array, end: Array) -> dict[str, Array]:
    """Each statistic of each column in each span of rows."""
    sizes = end - first
    starts = np.cumsum(sizes) - sizes
    if sizes.sum() < len(values) or (first != starts).any():
        values = values[np.repeat(first - starts, sizes) + np.arange(sizes.sum())]
    low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    present = ~np.isnan(values)
    above = np.where(present, values - np.nan_to_num(low[0]), 0)
    number, total = np.add.reduceat(present, starts, dtype=int), np.add.reduceat(above, starts)
    squares = np.add.reduceat(np.square(above, out=above), starts) - total**2 / number
    mean = total / number + np.nan_to_num(low[0])
    return {
        "sum": np.nan_to_num(mean * number),
        "mean": mean,
        "maximum": high,
        "minimum": low,
        "standard deviation": np.sqrt(np.maximum(squares, 0) / (number - 1)),
        "count": number,
    }


def _summary(groups: _Groups, feature: int, tried: int) -> Culprit | None:
    streams, (first, end) = groups.streams, groups.bounds
    values = streams.values[first, feature]
    if np.isnan(values).all():
        return None
    loosest = streams.precision.slack[feature] + streams.precision.slack * np.sqrt(end - first)[:, None]
    matches = {name: (np.abs(each - values[:, None]) <= loosest).sum(axis=0) for name, each in groups.whole.items()}
    least = max(1, np.sum(~np.isnan(values)) * (_MOST if groups.period is None else 0.1))
    for name, hits in matches.items():
        # A total of three rows cannot show a one-in-ten-thousand coincidence.
        tiny = name in ("sum", "mean") and len(streams.time) > 2
        least_needed = min(least_evidence(MECHANISMS), 2 * math.log(len(streams.time)) if tiny else math.inf)
        hits[feature] = 0 if name != "count" else hits[feature]
        for source in np.argsort(-hits, kind="stable")[:2]:
            if hits[source] >= least and _is_summary(groups, feature, source, name, least_needed + math.log(tried)):
                return _culprit(groups, feature, source, name)
    return None


def _is_summary(groups: _Groups, feature: int, source: int, name: str, least: float) -> bool:
    streams, (first, end) = groups.streams, groups.bounds
    own = {statistic: each[:, source] for statistic, each in groups.whole.items()}
    values, rows = streams.values[first, feature], own["count"]
    slack = streams.slack(feature, source) * (np.sqrt(rows) if name == "sum" else 1)
    matches, known = np.abs(own[name] - values) <= slack, ~np.isnan(values)
    heldout = np.add.reduceat(np.append(streams.heldout, 0), np.column_stack([first, end]).ravel())[::2] > 0
    share = matches[known].mean()
    # Statistics of train rows alone, as an honest encoder takes, fit just the groups that have no others.
    if (heldout & known).sum() >= 3 and matches[heldout & known].mean() < share / 3:
        return False
    # Any smoothing of a sensor that rests equals it there, so runs must also match where the sensor moves.
    moving = known & (own["minimum"] < own["maximum"])
    by_runs = groups.period is None and name in ("sum", "mean")
    if by_runs and matches[moving].mean() < _MOST:
        return False
    # One value has no deviation yet.
    informative = matches & ((np.abs(groups.at_first(source)[name] - values) > slack) | (name == "standard deviation"))
    chances = _chances(groups, feature, source, name, own, slack)
    # Groups that are alike, such as months of 31 days, match each other's summaries too.
    alike = ((np.abs(own[name] - values[:, None]) <= slack).sum(axis=1) - matches) / max(len(values) - 1, 1)
    chances = np.maximum(chances, alike)[informative]
    exact = name not in ("maximum", "minimum")
    chances = chances[chances <= (0.25 if share >= _MOST else share / 20 if exact else 0)]
    if share >= _MOST and 4 * len(chances) < informative.sum():
        return False
    trials = min(known.sum(), round(len(chances) / share)) if share >= _MOST else known.sum()
    if not len(chances) or evidence_of_hits(chances, trials) < least:
        return False
    if by_runs and any(_is_trailing(groups, feature, each, name) for each in (source, *streams.leaders(source))):
        return False
    # Last period's summary of a column is this period's summary of its lag.
    lag = max(lags(streams, source).values())
    return name == "count" or lag < np.median(end - first) - 1 or lag == 0


def _is_trailing(groups: _Groups, feature: int, source: int, name: str) -> bool:
    """Whether a trailing window gives the feature. Where that rests for its own width, it is its run's summary too."""
    streams, first = groups.streams, groups.bounds[0]
    earlier = first[:, None] - np.arange(LONGEST_SHIFT)
    past = np.where(earlier >= streams.first[first, None], streams.values[earlier.clip(0), source], np.nan)
    windows = np.nancumsum(past, axis=1) / (1 if name == "sum" else np.cumsum(~np.isnan(past), axis=1))
    values = streams.values[first, feature]
    fits = (np.abs(windows - values[:, None]) <= streams.slack(feature, source, 2))[
        (np.abs(values) > 0) & ~streams.starts[first]
    ]
    return bool((fits[:, 1:].mean(axis=0) >= _MOST).any())


def _chances(
    groups: _Groups, feature: int, source: int, name: str, own: dict[str, Array], slack: Array | float
) -> Array:
    """For each group, the chance of a match if the feature only said what to expect, as a nominal value does."""
    streams, rows, deviation = groups.streams, own["count"], own["standard deviation"]
    step = max(streams.grain(source), streams.precision.step[feature] if name in ("maximum", "minimum") else 0)
    if name == "count":
        # How many ticks of a regular clock fall in a period is known beforehand.
        steps = np.diff(streams.time)[~groups.starts[1:]]
        regular = groups.period and np.mean(steps == np.median(steps)) > 0.99
        return np.where(regular or groups.number == 1, 1, 0.4 / np.sqrt(rows))
    if groups.period is None and name not in ("sum", "mean"):
        # A value that merely rests for some rows is often an extreme or the step of a column derived from it.
        return np.ones(len(rows))
    if name in ("maximum", "minimum"):
        return np.where(_is_limit(groups, source, own[name]), 1, np.maximum(2 * slack, step) / deviation / 2)
    scale = rows if name == "sum" else 1
    plain = np.any([np.abs(own[name] - own[extreme]) <= slack for extreme in ("minimum", "maximum")], axis=0)
    # Changes add up to 0 and standard scores have a deviation of 1, whatever an idle column beside them holds.
    plain |= np.abs(own[name] - (name == "standard deviation")) <= slack
    # A cycle averages to its centre line.
    plain |= (rows > 3) & (np.abs(own["mean"] - (own["minimum"] + own["maximum"]) / 2) * scale <= slack)
    if groups.period is None:
        # Trailing windows of every kind turn one pulse into runs of its height, or of a part of it.
        above, below = own["maximum"] - own["mean"], own["mean"] - own["minimum"]
        plain |= np.isclose(deviation**2 * (rows - 1) / rows, above * below) & (above + below > 1.5 * step)
    return np.where(plain, 1, np.maximum(2 * slack / scale, step / rows) * np.sqrt(rows / (2 * math.pi)) / deviation)


def _is_limit(groups: _Groups, source: int, extremes: Array) -> Array:
    """Whether an extreme is held as a rated capacity or a lagging copy would hold it."""
    values = groups.streams.values[:, source]
    first, end = groups.bounds
    held = np.array([np.count_nonzero(values[a:b] == top) for a, b, top in zip(first, end, extremes, strict=True)])
    if not groups.period:
        return np.full(len(first), np.mean(held > 1) > 0.5)
    return 3 * held > end - first


def _culprit(groups: _Groups, feature: int, source: int, name: str) -> Culprit:
    streams, (first, end) = groups.streams, groups.bounds
    rows = name == "count" and (groups.whole[name][:, source] == end - first).all()
    what = "the number of rows" if rows else f"the {name} of {quote(streams.columns[source])}"
    period = "run of equal values" if groups.period is None else groups.period
    per = " and ".join(filter(None, [*map(quote, streams.key), period]))
    description = f"{what} {f'per {per}' if per else 'over the whole table'}, later rows included"
    return streams.culprit(feature, "summary", description, source, int(first[-1]))
