"""What a check wants drawn, as small plain data. Only the renderer knows a plotting library."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Tone = Literal["train", "heldout", "leak"]
Position = float | datetime


@dataclass(frozen=True)
class Span:
    lane: str
    start: Position
    end: Position
    tone: Tone


@dataclass(frozen=True)
class Timeline:
    """Spans along one axis, in lanes from top to bottom. Later spans are drawn over earlier ones."""

    title: str
    axis: str
    spans: Sequence[Span]


@dataclass(frozen=True)
class Trace:
    label: str
    tone: Tone
    x: Sequence[Position]
    y: Sequence[float]
    joined: bool = False


@dataclass(frozen=True)
class Plot:
    """Points or lines."""

    title: str
    x_axis: str
    y_axis: str
    traces: Sequence[Trace]


@dataclass(frozen=True)
class BarSeries:
    """One value per category, with an optional (low, high) spread for each."""

    label: str
    tone: Tone
    values: Sequence[float]
    spreads: Sequence[tuple[float, float]] | None = None


@dataclass(frozen=True)
class Bars:
    title: str
    axis: str
    categories: Sequence[str]
    series: Sequence[BarSeries]
    stacked: bool = False


Chart = Timeline | Plot | Bars
