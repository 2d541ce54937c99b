"""The rolling windows that read ahead, and the claim that a feature is a statistic of one."""

from dataclasses import dataclass

import numpy as np

from sensorleak_dagster.checks.columns.future_features.shifts import lags
from sensorleak_dagster.checks.columns.future_features.streams import Streams
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import count, quote

# The likeliest first, as wide tables get only the first ones.
_USUAL = (3, 5, 7, 2, 4, 6, 10, 12, 24, 9, 11, 15, 20, 21, 25, 30, 8, 14, 31, 48, 50, 60, 100)
_LONG = (
    101,
    120,
    121,
    128,
    144,
    150,
    168,
    180,
    200,
    201,
    240,
    250,
    256,
    288,
    300,
    336,
    360,
    365,
    500,
    600,
    720,
    1000,
    1440,
)
WIDTHS = tuple(dict.fromkeys((*_USUAL, *range(2, 100), *_LONG)))
_MOST_WINDOW_COLUMNS = 100_000
# The pairs of a feature and a source that one search looks at closely.
MOST_PAIRS = 60
_LEAST_AGREEMENT, _FEWEST_AGREEING = 0.98, 6
_LEAST_LONE_TURNS = 0.3


def shapes(streams: Streams, passes: int = 1) -> Array:
    """The offsets of the first rows, and of the last rows, of as many windows as `passes` over all columns allow."""
    longest = (streams.end - streams.first).max()
    widths = [width for width in WIDTHS if width <= longest]
    widths = widths[: max(len(_USUAL), _MOST_WINDOW_COLUMNS // (4 * passes * len(streams.columns)))]
    every = [(first, first + width - 1) for width in widths for first in (-(width // 2), -((width - 1) // 2), 0, 1)]
    return np.array([shape for shape in dict.fromkeys(every) if shape[1] > 0]).reshape(-1, 2).T


@dataclass(frozen=True)
class Window:
    """A feature as a statistic of its source, from `first` to `last` rows later."""

    streams: Streams
    feature: int
    source: int
    statistic: str
    first: int
    last: int

    @property
    def width(self) -> int:
        return self.last - self.first + 1

    def culprit(self) -> Culprit:
        streams = self.streams
        if self.first < 0:
            mechanism, span = "centred_window", f"a centred window of {self.width:,} rows"
        else:
            mechanism, span = "forward_window", f"{'this and ' * (self.first == 0)}the next {count(self.last, 'row')}"
        formula = f"the {self.statistic} of {quote(streams.columns[self.source])} over {span}{streams.per_key}"
        row = int(np.isfinite(streams.values[:, self.feature]).argmax())
        return streams.culprit(self.feature, mechanism, formula, self.source, row)

    def agreement(self, formula: Array, slack: float) -> Array:
        """For each window that is whole and has both, whether the feature equals the formula."""
        streams = self.streams
        inside = (streams.row + self.first >= streams.first) & (streams.row + self.last < streams.end)
        errors = np.abs(streams.values[:, self.feature] - formula)[inside & streams.unbroken(self.first, self.last)]
        return errors[~np.isnan(errors)] <= slack

    def is_exact(self, formula: Array, slack: float) -> bool:
        agrees = self.agreement(formula, slack)
        return bool(agrees.sum() >= max(_FEWEST_AGREEING, _LEAST_AGREEMENT * len(agrees)))

    def source_turns_sharply(self) -> bool:
        """Whether the source has peaks and troughs of a single row, as a rolling extreme or median hardly has."""
        streams, values = self.streams, self.streams.values[:, self.source]
        steps = values - streams.shifted(values, -1)
        moves = np.flatnonzero(np.abs(steps) > 0)
        rising, lone = steps[moves] > 0, streams.tick[moves[1:]] - streams.tick[moves[:-1] - 1] == 2
        peaks, troughs = lone[rising[:-1] > rising[1:]].mean(), lone[rising[:-1] < rising[1:]].mean()
        # A sensor that rests at one end, as a rain gauge does, has few such turns there.
        picked = {"maximum": peaks, "minimum": troughs}.get(self.statistic, min(peaks, troughs))
        return bool(peaks > 0 and troughs > 0 and picked >= _LEAST_LONE_TURNS)

    def holds_nothing_new(self, *, besides: str | None = None) -> bool:
        """Whether the source runs so far behind another column that the window ends in that column's past."""
        behind = lags(self.streams, self.source)
        # A forecast's target is a lead of its source, which looks the same as a source that is a lag of the target.
        # So the window must be one that people take of past labels: up to the row before, or not centred.
        target = behind.pop(self.streams.splits.policy.target or "", 0)
        behind.pop(besides or "", 0)
        return max(behind.values()) >= self.last or target == self.last + 1 or (target > self.last and self.first >= 0)
