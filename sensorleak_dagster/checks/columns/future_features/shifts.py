"""Leads. Every lag makes its source look like one, so the direction must be proven."""

from collections.abc import Callable, Iterator

import numpy as np

from sensorleak_dagster.checks.columns.future_features.streams import (
    LONGEST_SHIFT,
    Streams,
    keys_of,
    spread,
    streams_of,
)
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import count, quote

_PROBES = 16
# The most chance that ordinary gaps explain the nulls at the ends of the streams.
_GAPS_BY_CHANCE = 0.01


def closing_nulls(streams: Streams, feature: int) -> int:
    """How many nulls the column has at the end of a stream, where that is its habit and not a chance gap."""
    absent = np.isnan(streams.values[:, feature])
    if not absent.any():
        return 0
    starts = np.flatnonzero(streams.starts)
    last = np.maximum.reduceat(np.where(absent, -1, streams.row), starts)
    tails = (streams.end[starts] - 1 - last)[last >= 0]
    if not tails.any():
        return 0
    rows = int(np.bincount(tails[tails > 0]).argmax())
    gaps = (absent.sum() - tails.sum()) / len(absent)
    ending = np.count_nonzero(tails == rows)
    # A shift that ignored the streams leaves nulls in one only, and then there must be no others.
    return rows if gaps == 0 or (2 * ending > len(tails) and gaps ** (rows * ending) <= _GAPS_BY_CHANCE) else 0


def opening_nulls(streams: Streams, source: int) -> int:
    """How many nulls the column has at the start of most streams, as a lag does."""
    starts = np.flatnonzero(streams.starts)
    first = np.minimum.reduceat(np.where(np.isnan(streams.values[:, source]), streams.end, streams.row), starts)
    return int(np.median(first - starts))


def lags(streams: Streams, source: int) -> dict[str | None, int]:
    """How many rows a column may run behind each other one, or, under None, behind one that the table lacks.

    A lag that was taken along one key hides among the rows of another, so beyond the stream all keys are asked.
    """
    splits, behind = streams.splits, dict[str | None, int]()
    keys = [streams.key] if streams.key == splits.policy.stream_columns else keys_of(splits)
    for each in (streams_of(splits, key) for key in keys):
        for leader, rows in _lags_along(each, source).items() if len(each.time) else ():
            behind[leader] = max(behind.get(leader, 0), rows)
    return behind


def _lags_along(streams: Streams, source: int) -> dict[str | None, int]:
    policy = streams.splits.policy
    behind = {
        streams.columns[leader]: rows
        for leader, rows in streams.leaders(source).items()
        if not closing_nulls(streams, leader) and not (policy.horizon and streams.columns[leader] == policy.target)
    }
    return {None: opening_nulls(streams, source), **behind}  # type: ignore[dict-item]


def leads(streams: Streams) -> Iterator[Culprit]:
    """A column that ends in k nulls, and is another k rows later, or the change up to then."""
    values = streams.values
    for feature in streams.features:
        if not (rows := closing_nulls(streams, feature)):
            continue
        own = values[:, feature]
        probes = spread(np.flatnonzero(streams.changes(feature) & (streams.row + rows < streams.end)), _PROBES)
        slack = streams.precision.slack[feature] + 2 * streams.precision.slack
        for words, formula in _FORMULAS.items():
            hits = np.abs(formula(values[probes], values[probes + rows]) - own[probes, None]) <= slack
            for source in np.flatnonzero(2 * hits.sum(axis=0) > len(probes)).tolist():
                # A sensor that fell silent and its own lag look alike at the end, but not at the start.
                if source != feature and opening_nulls(streams, source) < rows:
                    expected = formula(values[:, source], streams.shifted(values[:, source], rows))
                    yield from _verified(streams, feature, source, rows, expected, words)


_FORMULAS: dict[str, Callable[[Array, Array], Array]] = {
    "": lambda now, later: later,
    "the change from now to ": lambda now, later: later - now,
    "the present value less ": lambda now, later: now - later,
    "the relative change from now to ": lambda now, later: later / now - 1,
}


def leads_of_target(streams: Streams) -> Iterator[Culprit]:
    """The target's future needs no nulls to prove it: a target is not a lag of a feature."""
    if streams.splits.policy.target not in streams.columns:
        return
    target = streams.columns.index(streams.splits.policy.target)
    for feature, rows in streams.leaders(target).items():
        if feature in streams.features and not _trails(streams, feature, target):
            yield from _verified(streams, feature, target, rows, streams.shifted(streams.values[:, target], rows), "")


def _trails(streams: Streams, feature: int, source: int) -> bool:
    """Whether the feature is a lag of the source. In a cycle, that is a lead as well."""
    if not (rows := streams.leaders(feature).get(source)):
        return False
    errors = np.abs(streams.values[:, feature] - streams.shifted(streams.values[:, source], -rows))
    return not (errors > streams.slack(feature, source)).any()


def _verified(streams: Streams, feature: int, source: int, rows: int, formula: Array, words: str) -> Iterator[Culprit]:
    values, slack = streams.values[:, source], streams.slack(feature, source, 2 if words else 1)
    later, previous = streams.shifted(values, rows), streams.shifted(values, -1)
    # Neither the present value nor its trend gives the later one.
    informative = (np.abs(later - values) > 2 * slack) & ~(
        np.abs(later - values - rows * (values - previous)) <= 2 * slack
    )
    if streams.follows(
        feature, formula, (0, rows), informative, slack, len(streams.columns) * (1 if words else LONGEST_SHIFT)
    ):
        description = f"{words}{quote(streams.columns[source])} from {count(rows, 'row')} later{streams.per_key}"
        yield streams.culprit(feature, "lead", description, source, int(informative.argmax()))
