"""Statistics of a whole entity or period, copied to each of its rows or used to scale them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from sensorleak_dagster.checks.columns.future_features.direction import is_trailing_mean, lags, stated_lag
from sensorleak_dagster.checks.columns.future_features.sample import declared_keys, streams_of
from sensorleak_dagster.checks.columns.future_features.streams import LookAhead, Streams, spread
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.stats.evidence import MECHANISMS, evidence_of_hits, least_evidence, tie_chance
from sensorleak_dagster.wording import quote

# From short to long, each with its length and the shift that puts its start on a boundary of that length.
_PERIODS = {"minute": ("1m", "0d"), "hour": ("1h", "0d"), "day": ("1d", "0d"), "week": ("1w", "0d")}
_PERIODS |= {"week from Sunday": ("1w", "1d"), "month": ("1mo", "0d"), "quarter": ("1q", "0d"), "year": ("1y", "0d")}
_MOST_GROUPS, _FEW_GROUPS = 200, 8
# The share of the groups that must match, unless single matches are far beyond chance.
_MOST = 0.8
# Statistics that are one of the group's own values.
_PICKED = ("maximum", "minimum", "median", "last value")
# What scaling by a group's own rows leaves in every group.
_SCALINGS = (("mean", 0), ("mean", 1), ("median", 0), ("maximum", 1), ("maximum", 100), ("sum", 1), ("minimum", 0))


def steady_features(streams: Streams) -> Array:
    """The features that often repeat the row before."""
    moves = np.count_nonzero(streams.differs, axis=0)
    return streams.features[moves[streams.features] < 0.9 * np.count_nonzero(~streams.starts)]


def summaries(streams: Streams) -> Iterator[LookAhead]:
    values, changes, steady = streams.values, streams.differs, steady_features(streams)
    periods = [_Groups(streams, starts, words) for words, starts in _period_starts(streams).items()]
    tried = len(steady) * len(streams.columns)
    for feature in steady.tolist():
        fitting = [groups for groups in periods if not (changes[:, feature] & ~groups.starts).any()]
        longest = min(fitting, key=lambda groups: groups.number, default=None)
        if longest and (culprit := _summary(longest, feature, tried)):
            yield culprit
        elif not longest or longest.number > 1.5 * np.count_nonzero(changes[:, feature] | streams.starts):
            # Bars, shifts, trips and other spans of the user's own show as runs of one value.
            runs = _Groups(streams, changes[:, feature] | streams.starts, None)
            if len(np.unique(values[runs.starts, feature])) > 2 and (culprit := _summary(runs, feature, tried)):
                yield culprit
    for groups in sorted(periods, key=lambda groups: -groups.number):
        if len(groups.bounds[0]) > 2:
            yield from _scalings(groups)


def needs_whole_streams(streams: Streams) -> bool:
    """Whether streams were cut, and some feature changes so rarely or so evenly that only all their rows can tell."""
    if (streams.opens & streams.closes).all():
        return False
    values, inside = streams.values[:, streams.features], ~streams.starts[1:, None]
    steps = np.diff(values, axis=0)
    rare = np.count_nonzero((np.abs(steps) > 0) & inside, axis=0) < 2 * _FEW_GROUPS
    varied = [len(np.unique(values[streams.starts, at])) > 2 for at in np.flatnonzero(rare)]
    rising = ((steps > 0) | ~inside).all(axis=0) & np.isin(np.fmax.reduce(values), (1, 100))
    return any(varied) or bool(rising.any())


def _period_starts(streams: Streams) -> dict[str, Array]:
    """The first rows of each kind of group, under the words for it. Of two kinds that group alike, the first counts."""
    starts, clock = {"": streams.starts}, streams.splits.times(str(streams.splits.policy.time))[0]
    if clock.kind in ("naive times", "zoned times"):
        time = clock.restore(pl.col("time")).dt.replace_time_zone(None)
        floors = pl.DataFrame({"time": streams.time}).select(
            **{name: time.dt.offset_by(shift).dt.truncate(length) for name, (length, shift) in _PERIODS.items()}
        )
        turns = floors.select((pl.all() != pl.all().shift()).fill_null(True))
        starts = {f"calendar {name}": turns[name].to_numpy() | streams.starts for name in _PERIODS} | starts
        if streams.key and streams.starts.sum() > 1:
            starts = {"": streams.starts} | starts
    distinct = {rows.tobytes(): words for words, rows in reversed(starts.items()) if not rows.all()}
    return {words: rows for words, rows in starts.items() if words in distinct.values()}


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
        """The first row and the end of some groups that span time, and that the sample did not cut."""
        streams, first = self.streams, np.flatnonzero(self.starts)
        end = np.append(first[1:], len(self.starts))
        cut = (streams.starts & ~streams.opens)[first] | ((end == streams.end[first]) & ~streams.closes[first])
        most = np.clip(4_000 // len(streams.columns), 3 * _FEW_GROUPS, _MOST_GROUPS)
        chosen = spread(np.flatnonzero((streams.time[end - 1] > streams.time[first]) & ~cut), most)
        return first[chosen], end[chosen]

    @cached_property
    def uneven(self) -> bool:
        """Whether these are runs of varying length. Bars and shifts have one length."""
        lengths = np.diff(np.flatnonzero(self.starts))
        return self.period is None and not np.mean(lengths == max(np.median(lengths), 2)) >= _MOST

    @cached_property
    def whole(self) -> dict[str, Array]:
        return _statistics(self.streams.values, *self.bounds, median=not self.uneven)

    def ties(self, column: int, values: Array) -> Array:
        """How many rows of each group equal that group's one of `values`."""
        first, end = self.bounds
        group = np.repeat(np.arange(len(first)), end - first)
        gaps = self.streams.values[_rows(first, end), column] - values[group]
        return np.bincount(group, np.abs(gaps) <= self.streams.precision.slack[column])

    def words(self) -> str:
        period = "run of equal values" if self.period is None else self.period
        per = " and ".join(filter(None, [*map(quote, self.streams.key), period]))
        return f"per {per}" if per else "over the whole table"


def _rows(first: Array, end: Array) -> Array:
    sizes = end - first
    return np.repeat(end - np.cumsum(sizes), sizes) + np.arange(sizes.sum())


def _statistics(values: Array, first: Array, end: Array, *, median: bool) -> dict[str, Array]:
    """Each statistic of each column in each span of rows."""
    sizes = end - first
    starts = np.cumsum(sizes) - sizes
    if sizes.sum() < len(values) or (first != starts).any():
        values = values[_rows(first, end)]
    low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    present = ~np.isnan(values)
    above = np.where(present, values - np.nan_to_num(low[0]), 0)
    number, total = np.add.reduceat(present, starts, dtype=int), np.add.reduceat(above, starts)
    squares = np.add.reduceat(np.square(above, out=above), starts) - total**2 / number
    mean = total / number + np.nan_to_num(low[0])
    medians = np.full(mean.shape, np.nan)
    for size in np.unique(sizes) if median else ():
        alike = np.flatnonzero(sizes == size)
        ordered, middle = np.sort(values[starts[alike, None] + np.arange(size)], axis=1), number[alike, None]
        medians[alike] = (
            sum(np.take_along_axis(ordered, at, axis=1)[:, 0] for at in ((middle - 1) // 2, middle // 2)) / 2
        )
    return {
        "sum": np.nan_to_num(mean * number),
        "mean": mean,
        "maximum": high,
        "minimum": low,
        "median": medians,
        "last value": values[starts + sizes - 1],
        "standard deviation": np.sqrt(np.maximum(squares, 0) / (number - 1)),
        "count": number,
    }


def _summary(groups: _Groups, feature: int, tried: int) -> LookAhead | None:
    streams, (first, end) = groups.streams, groups.bounds
    values = streams.values[first, feature]
    if np.isnan(values).all():
        return None
    loosest = streams.precision.slack[feature] + streams.precision.slack * np.sqrt(end - first)[:, None]
    least = max(1, np.sum(~np.isnan(values)) * (_MOST if groups.period is None else 0.1))
    # A value that merely rests for some rows is often an extreme or a step of a column derived from it. Bars are even.
    for name in ("sum", "mean") if groups.uneven else groups.whole:
        hits = (np.abs(groups.whole[name] - values[:, None]) <= loosest).sum(axis=0)
        hits[feature] = 0 if name != "count" else hits[feature]
        # A total of three rows cannot show a one-in-ten-thousand coincidence.
        tiny = name in ("sum", "mean") and len(streams.time) > 2
        needed = min(least_evidence(MECHANISMS), 2 * math.log(len(streams.time)) if tiny else math.inf)
        for source in np.argsort(-hits, kind="stable")[:2].tolist():
            if hits[source] >= least and _is_summary(groups, feature, source, name, needed + math.log(tried)):
                rows = name == "count" and (groups.whole[name][:, source] == end - first).all()
                what = "the number of rows" if rows else f"the {name} of {streams.name(source)}"
                formula = f"{what} {groups.words()}, later rows included"
                return streams.culprit(feature, "summary", formula, source, int(first[-1]))
    return None


def _is_summary(groups: _Groups, feature: int, source: int, name: str, least: float) -> bool:
    streams, (first, end) = groups.streams, groups.bounds
    own = {statistic: each[:, source] for statistic, each in groups.whole.items()}
    values, column = streams.values[first, feature], streams.values[:, source]
    slack = streams.slack(feature, source) * (np.sqrt(own["count"]) if name == "sum" else 1)
    matches, known = np.abs(own[name] - values) <= slack, ~np.isnan(values)
    share = matches[known].mean()
    # Any smoothing of a sensor that rests equals it there, so runs must also match where the sensor moves.
    if groups.period is None and not matches[known & (own["minimum"] < own["maximum"])].mean() >= _MOST:
        return False
    # Groups that are alike, such as months of 31 days, match each other's summaries too.
    alike = ((np.abs(own[name] - values[:, None]) <= slack).sum(axis=1) - matches) / max(len(values) - 1, 1)
    if not (matches & (alike <= 0.25)).any():
        return False
    statistics = partial(_statistics, median=name == "median")
    # An honest encoder takes the train rows alone, and so fits the groups that have no others.
    train = np.where(np.isin(streams.partition, streams.splits.pairs[0].train), column, np.nan)
    if not groups.period and np.sum(np.abs(statistics(train, first, end)[name] - values) <= slack) >= matches.sum():
        return False
    ticks = np.flatnonzero(np.diff(streams.time) != 0) + 1
    at_first = statistics(column, first, ticks[np.searchsorted(ticks, first, "right")])
    informative = matches & ~(np.abs(at_first[name] - values) <= slack)
    chances = np.maximum(_chances(groups, feature, source, name, own, slack), alike)[informative]
    chances = chances[chances <= (0.25 if share >= _MOST else 0 if name in _PICKED else share / 20)]
    if share >= _MOST and 4 * len(chances) < informative.sum():
        return False
    trials = min(known.sum(), round(len(chances) / share)) if share >= _MOST else known.sum()
    if not len(chances) or evidence_of_hits(chances, trials) < least:
        return False
    # A trailing mean that rests for its own width is its run's mean too.
    if groups.period is None and is_trailing_mean(streams, feature):
        return False
    # Last period's summary of a column is this period's summary of its lag, along whichever key that was taken.
    along = [streams, *(streams_of(streams.splits, key) for key in declared_keys(streams.splits)[:1])]
    lag = max(rows for each in along for rows in (stated_lag(each, source), *_lags_of_readings(each, source)))
    # A trailing extreme starts a run with the reading that its lag shows that many rows later.
    if lag and groups.period is None and np.mean(column[np.minimum(first + lag, end - 1)] == values) > 0.5:
        return False
    return name == "count" or lag < np.median(end - first) - 1 or lag == 0


def _lags_of_readings(streams: Streams, source: int) -> list[int]:
    return [
        rows
        for at, rows in lags(streams, source).items()
        if not (at == streams.target and streams.splits.policy.horizon)
    ]


def _chances(
    groups: _Groups, feature: int, source: int, name: str, own: dict[str, Array], slack: Array | float
) -> Array:
    """For each group, the chance of a match if the feature only said what to expect, as a nominal value does."""
    streams, rows, deviation = groups.streams, own["count"], own["standard deviation"]
    if name == "count":
        # How many ticks of a regular clock fall in a period is known beforehand.
        steps = np.diff(streams.time)[~groups.starts[1:]]
        regular = groups.period and np.mean(steps == np.median(steps)) > 0.99
        return np.where(regular or groups.number == 1, 1, 0.4 / np.sqrt(rows))
    repeats = 2 * len(np.unique(streams.values[:, source])) < len(streams.row)
    step = streams.precision.grid(source) if repeats else streams.precision.step[source]
    plain = np.any([np.abs(own[name] - own[extreme]) <= slack for extreme in ("minimum", "maximum")], axis=0)
    if name in _PICKED:
        # A rated capacity or a lagging copy holds its value.
        held = groups.ties(source, own[name])
        limit = (held > 1) & (3 * held > rows) if groups.period != "" else np.mean(held > 1) > 0.5
        plain = limit | (plain & (name in ("median", "last value")))
        return np.where(plain, 1, np.maximum(2 * slack, max(step, streams.precision.step[feature])) / deviation / 2)
    scale = rows if name == "sum" else 1
    # Changes add up to 0 and standard scores have a deviation of 1, whatever an idle column beside them holds.
    plain |= np.abs(own[name] - (name == "standard deviation")) <= slack
    # A cycle averages to its centre line.
    plain |= (rows > 3) & (np.abs(own["mean"] - (own["minimum"] + own["maximum"]) / 2) * scale <= slack)
    if groups.period is None:
        # Trailing windows of every kind turn one pulse into runs of its height, or of a part of it.
        above, below = own["maximum"] - own["mean"], own["mean"] - own["minimum"]
        plain |= np.isclose(deviation**2 * (rows - 1) / rows, above * below) & (above + below > 1.5 * step)
    return np.where(plain, 1, np.maximum(2 * slack / scale, step / rows) * np.sqrt(rows / (2 * math.pi)) / deviation)


def _scalings(groups: _Groups) -> Iterator[LookAhead]:
    """Features with one statistic that is exactly 0 or 1 in every group, though the groups' values differ."""
    streams, (first, end), whole = groups.streams, groups.bounds, groups.whole
    spreads, rows = whole["standard deviation"], whole["count"]
    least = least_evidence(MECHANISMS * len(streams.features) * len(_SCALINGS))
    for name, value in _SCALINGS:
        slack = (streams.precision.slack + streams.precision.noise) * (np.sqrt(rows) if name == "sum" else 1)
        matches = (np.abs(whole[name] - value) <= slack) & (spreads > 0)
        common = matches.sum(axis=0) >= _MOST * (spreads > 0).sum(axis=0)
        # What the first row already holds is known in time: a change from rest, or a share of the first reading.
        matches &= np.abs(streams.values[first] - value) > slack
        for feature in streams.features[(common & (2 * matches.sum(axis=0) >= len(first)))[streams.features]]:
            # A limit is held for many rows, and a scaled extreme or median by one or two.
            few = 2 + rows[:, feature] / 20 * (name == "median")
            hits = matches[:, feature] & (groups.ties(feature, np.full(len(first), value)) <= few)
            if 2 * hits.sum() < len(first):
                continue
            spans = [(streams.time[a:b], streams.values[a:b, feature]) for a, b in zip(first, end, strict=True)]
            is_age = groups.period == "" and np.median([abs(np.corrcoef(*span)[0, 1]) for span in spans]) > 0.999
            step = max(2 * streams.precision.slack[feature], streams.precision.grid(feature))
            # A sensor that seldom reaches its limit does so just once in about a third of the groups.
            chances = np.maximum(step / spreads[hits, feature], (name in _PICKED and not is_age) / 3)
            # The groups of a cycle or a countdown are made of the same values.
            values = np.concatenate([np.unique(values) for _, values in spans])
            shared = 2 * len(np.unique(values.round(9))) < len(values)
            shared &= name in _PICKED or tie_chance(spreads[:, feature].round(9)) > 0.2
            if shared or evidence_of_hits(chances, len(first)) < least:
                continue
            if is_age:
                formula = f"the time or age as a share of the whole life {groups.words()}, which tells when that ends"
                yield streams.culprit(feature, "share_of_life", formula, feature, int(end[0] - 1))
            elif name != "minimum":
                formula = f"{'scaled by' if value else 'centred on'} the {name} {groups.words()}, later rows included"
                mechanism = "period_scaling" if groups.period else "entity_scaling"
                yield streams.culprit(feature, mechanism, formula, feature, int(first[-1]))
