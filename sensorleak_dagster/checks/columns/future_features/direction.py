"""Whether a feature runs ahead of its source, or the source behind. Every lag makes its source look like a lead."""

import re
from collections.abc import Iterator

import numpy as np

from sensorleak_dagster.checks.columns.future_features.regression import Regression
from sensorleak_dagster.checks.columns.future_features.streams import Streams
from sensorleak_dagster.stats.arrays import Array

# The most chance that ordinary gaps or readings explain how the streams end. Each lag of a reading is another try.
_GAP_BY_CHANCE, _READING_BY_CHANCE = 0.02, 0.002
# A trailing mean echoes each bend, reversed, with a correlation of -0.5 at its width.
_ECHO = -0.3
_LAG_NAME = re.compile(r"(?:^|[\W_])(?:lag(?:ged)?|prev(?:ious)?|t-(?=\d))(?![a-z])[\W_]*(\d*)", re.I)
_RIVALS = 8


def missing_at_the_end(streams: Streams, column: int) -> int:
    """How many rows a column lacks at the end of its streams, as a lead does. They may have been filled in."""
    values, starts, closes = streams.values[:, column], streams.starts, streams.closes
    firsts = np.flatnonzero(starts)
    lasts = np.append(firsts[1:], len(values)) - 1
    ends = values[lasts[closes[lasts]]]
    constant, nulls = np.median(ends), np.isnan(values)
    fills = {
        "null": nulls,
        "constant": (values == constant) & (constant == 0 or len(ends) > 2),
        "repeat": ~(streams.differs[:, column] | starts | nulls),
    }
    for fill, marked in fills.items():
        if not marked[lasts].any():
            continue
        real = np.maximum.reduceat(np.where(marked, -1, np.arange(len(values))), firsts)
        tails = (lasts - real)[(real >= 0) & closes[lasts]]
        if not tails.any():
            continue
        rows = int(tails.min() or np.bincount(tails[tails > 0]).argmax())
        elsewhere = (marked.sum() - np.sum(lasts - np.maximum(real, firsts - 1))) / len(values)
        ending = np.sum(tails >= rows)
        # Streams may share a reading, or all come to rest at their ends.
        chance = elsewhere ** {"null": rows * ending, "constant": 1, "repeat": min(ending, 3)}[fill]
        most = _GAP_BY_CHANCE if fill == "null" else _READING_BY_CHANCE
        # A shift that ignored the streams leaves nulls in one only, and then there must be no others.
        if (elsewhere == 0 and fill == "null") or (2 * ending > len(tails) and chance <= most):
            return rows
    return 0


def stated_lag(streams: Streams, source: int) -> int:
    """How many rows a column runs behind one that the table may lack, by its opening nulls or by its name."""
    starts = np.flatnonzero(streams.starts)
    first = np.minimum.reduceat(np.where(np.isnan(streams.values[:, source]), streams.end, streams.row), starts)
    nulls = (first - starts)[streams.opens[starts] & (first < streams.end[starts])]
    named = _LAG_NAME.search(streams.columns[source])
    return max(int(nulls.min()) if len(nulls) else 0, int(named[1] or 1) if named else 0)


def lags(streams: Streams, source: int) -> dict[int, int]:
    """The columns of which the source is a lag, each with the number of rows."""
    ahead, values, found = streams.correlations(source)[0][:, 1:], streams.values[:, source], {}
    for leader in np.argsort(-ahead.max(axis=1, initial=0))[: 2 * _RIVALS].tolist():
        rows = int(ahead[leader].argmax()) + 1
        errors = np.abs(streams.shifted(values, rows) - streams.values[:, leader])
        # The value before a change must match too, or a column that rests would be a lag of itself.
        errors = np.maximum(errors, np.roll(errors, 1))
        errors = errors[streams.changes(leader) & streams.unbroken(0, rows) & ~np.isnan(errors)]
        if len(errors) > 2 and np.mean(errors <= streams.slack(source, leader)) > 0.8:
            found[leader] = rows
    return found


def ends_early(streams: Streams, feature: int, source: int, reach: int) -> bool:
    """Whether the feature runs out of later rows at the end of a stream, which proves that it reads them."""
    # In raw windows as numbered columns, each column is a lag of another, and a gap in the last window ends it early.
    is_early = 0 < missing_at_the_end(streams, feature) == reach > stated_lag(streams, source)
    return is_early and not _one_series(streams, feature, source)


def _one_series(streams: Streams, *columns: int) -> bool:
    """Whether the names differ only in their numbers."""
    return len({re.sub(r"\d+", "#", streams.columns[at]) for at in columns}) == 1


def reads_ahead(streams: Streams, feature: int, source: int, reach: int, error: float = 0) -> bool:
    """Whether a feature that its source gives from `reach` rows later, give or take `error`, was unknown in time."""
    if ends_early(streams, feature, source, reach):
        return True
    # A periodic column can be predicted without reading ahead.
    if _is_periodic(streams, feature, 3 * error):
        return False
    if source == streams.target:
        return True
    # The steps of overlapping windows are all readings, however well a smooth signal lets one give another.
    if any(_one_series(streams, feature, source, other) for at in (feature, source) for other in lags(streams, at)):
        return False
    behind = {at: rows for at, rows in lags(streams, source).items() if not missing_at_the_end(streams, at)}
    # A forecast's label is a lead of its source too, but a window of past labels ends at the row before.
    of_past_labels = (streams.target, reach + 1) in behind.items() and not streams.splits.policy.horizon
    lag = max([stated_lag(streams, source), *(behind[at] for at in behind if at not in (feature, streams.target))])
    # Along any key but the stream's, a lag of one row spans several.
    if lag >= reach or of_past_labels or (lag and streams.key != streams.splits.policy.stream_columns):
        return False
    # Both may be causal filters of a third column.
    origins = (origin for origin, _ in _causal_filters(streams, source) if origin != feature)
    return all(_causal_fit(streams, feature, origin) is None for origin in origins)


def _is_periodic(streams: Streams, column: int, error: float) -> bool:
    """Whether most of a column's moves repeat those of a period before."""
    steps = streams.values[:, column] - streams.shifted(streams.values[:, column], -1)

    def miss(period: int) -> float:
        errors = np.abs(steps - streams.shifted(steps, -period))[streams.changes(column)]
        return float(np.nanmedian(errors)) if np.isfinite(errors).sum() > 2 else np.inf

    # A smooth column nearly repeats its last move too, and that is no period.
    most = max(streams.precision.noise[column], min(error, miss(1) / 2))
    return any(miss(period) <= most for period in _likely_periods(streams, column))


def _likely_periods(streams: Streams, column: int) -> list[int]:
    return list((2 + np.argsort(-streams.correlations(column)[0][column, 2:])[:3]).tolist())


def has_echo(streams: Streams, column: int) -> bool:
    """Whether each bend of a column is undone a fixed number of rows later, as when a step leaves a trailing window."""
    bends = streams.bends[column]
    return any(bends[width:] @ bends[:-width] < _ECHO for width in _likely_periods(streams, column))


def is_trailing_mean(streams: Streams, column: int) -> bool:
    """Whether a column averages some earlier rows of another."""
    shares = (weights / np.abs(weights).sum() for _, weights in _causal_filters(streams, column, recursive=False))
    return any(each.sum() > 0.9 > each.max() for each in shares)


def _causal_filters(streams: Streams, column: int, *, recursive: bool = True) -> Iterator[tuple[int, Array]]:
    """The columns whose past gives this one, each with the weights."""
    for origin in np.argsort(-streams.correlations(column)[0].max(axis=1))[:_RIVALS].tolist():
        usable = origin != column and not missing_at_the_end(streams, origin)
        if usable and (weights := _causal_fit(streams, column, origin, recursive=recursive)) is not None:
            yield origin, weights


def _causal_fit(streams: Streams, column: int, origin: int, *, recursive: bool = True) -> Array | None:
    lag = int(streams.correlations(column)[0][origin].argmax())
    regression = Regression(streams, column, origin, also=(-lag,), recursive=recursive)
    if not regression.solvable or (origin == streams.target and streams.splits.policy.horizon):
        return None
    fit, steps = regression.fit(-1 if origin == streams.target else 0), np.abs(np.diff(streams.values[:, column]))
    # A source that runs further behind the label is more likely what the label was made from.
    if origin == streams.target and abs(fit.weights[regression.offsets == -1][0]) < np.abs(fit.weights).max() / 100:
        return None
    return fit.weights if fit.error <= max(2 * regression.floor, np.median(steps[steps > 0]) / 100) else None
