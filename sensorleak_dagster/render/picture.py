"""A finding's chart as a small SVG picture."""

import warnings
from base64 import b64encode
from collections.abc import Sequence
from datetime import datetime
from io import BytesIO
from numbers import Integral
from threading import Lock
from typing import Any

import matplotlib as mpl
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sensorleak_dagster.charts import Bars, Chart, Plot, Position, Timeline
from sensorleak_dagster.finding import Finding

# Blue, orange and dark red differ in lightness too, and a leak also has a pattern or a shape of its own.
_COLOURS = {"train": "#56B4E9", "heldout": "#E69F00", "leak": "#7A0C0C"}
_MARKERS = {"train": "o", "heldout": "s", "leak": "o"}
_LEGEND = {"train": "train", "heldout": "held out", "leak": "leak"}
_LONGEST_LABEL = 28
_FEW_POINTS = 50
# Under 60 KB as a `data:` address.
MOST_BYTES = 44_000
_STYLE: Any = {
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "hatch.color": "white",
    "svg.fonttype": "none",
    "svg.hashsalt": "sensorleak",
    # Users' text is never a formula.
    "text.parse_math": False,
    "text.usetex": False,
}
# Matplotlib's settings are global.
_DRAWING = Lock()


def picture_uri(finding: Finding) -> str | None:
    """The finding's picture as a `data:` address, where it has one."""
    chart = finding.chart()
    return None if chart is None else f"data:image/svg+xml;base64,{b64encode(draw(chart)).decode()}"


def draw(chart: Chart) -> bytes:
    """A 640 by 160 pixel picture, on white so that it reads the same in any theme."""
    with _DRAWING, mpl.rc_context(_STYLE), warnings.catch_warnings():
        # The viewer's fonts show the text; ours only measure it.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(640 / 96, 160 / 96), layout="constrained", facecolor="white")
        axes = figure.add_subplot()
        if isinstance(chart, Timeline):
            _draw_timeline(axes, chart)
        elif isinstance(chart, Plot):
            _draw_plot(axes, chart)
        else:
            _draw_bars(axes, chart)
        axes.set_title(_label(chart.title, 80), loc="left", fontweight="bold", fontsize=8.5)
        entries = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        if entries:
            figure.legend(entries.values(), entries, loc="outside right center", frameon=False)
        # Crowded plots are embedded as pixels, as sharp as the size allows.
        for dpi in (144, 96, 64, 32):
            image = BytesIO()
            figure.savefig(image, format="svg", dpi=dpi, metadata={"Date": None, "Creator": None})
            if image.tell() <= MOST_BYTES:
                break
    return image.getvalue()


def _label(text: str, longest: int = _LONGEST_LABEL) -> str:
    line = "".join(char if char.isprintable() else " " for char in text)
    # Matplotlib hides legend entries that start with an underscore.
    line = f" {line}" if line.startswith("_") else line
    return line if len(line) <= longest else f"{line[: longest - 1]}…"


def _fill(tone: str) -> dict[str, Any]:
    return {"facecolor": _COLOURS[tone], "hatch": "////" if tone == "leak" else None}


def _numbers(positions: Sequence[Position]) -> Any:
    return dates.date2num(positions) if positions and isinstance(positions[0], datetime) else positions  # type: ignore[no-untyped-call]


def _label_x_axis(axes: Axes, name: str, positions: list[Any]) -> None:
    label = _label(name, 60)
    if positions and isinstance(positions[0], datetime):
        first = min(positions)
        locator = dates.AutoDateLocator(first.tzinfo, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        # The formatter's own caption gives the date of the last tick, which misleads.
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, first.tzinfo, show_offset=False))  # type: ignore[no-untyped-call]
        label += f", from {first:%Y-%m-%d}"
    axes.set_xlabel(label)


def _list_downwards(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), map(_label, names))
    # Room for three, so that a lone bar stays a bar.
    margin = max(3 - len(names), 0) / 2 + 0.5
    axes.set_ylim(len(names) - 1 + margin, -margin)


def _draw_timeline(axes: Axes, chart: Timeline) -> None:
    lanes = list(dict.fromkeys(span.lane for span in chart.spans))
    positions = [edge for span in chart.spans for edge in (span.start, span.end)]
    edges = _numbers(positions)
    # An instant, or a leak of one row in millions, must still be seen.
    thinnest = (max(edges, default=0) - min(edges, default=0)) / 200 or 1e-3
    for span, start, end in zip(chart.spans, edges[::2], edges[1::2], strict=True):
        lane, width = lanes.index(span.lane), max(end - start, thinnest)
        axes.barh(lane, width, left=start, height=0.7, label=_LEGEND[span.tone], **_fill(span.tone))
    axes.use_sticky_edges = False
    _list_downwards(axes, lanes)
    _label_x_axis(axes, chart.axis, positions)


def _draw_plot(axes: Axes, chart: Plot) -> None:
    for trace in chart.traces:
        size = 5 if len(trace.y) <= _FEW_POINTS else 2.5
        style: dict[str, Any] = {"linestyle": "", "marker": _MARKERS[trace.tone], "markersize": size}
        if trace.joined:
            style = {"linewidth": 1.2}
        elif trace.tone == "leak":
            # A leak lies on or beside a train point, so it is a ring around that, and beneath it.
            style |= {"markersize": size + 3.5, "markerfacecolor": "none", "markeredgewidth": 0.9, "zorder": 1.9}
        axes.plot(
            _numbers(trace.x),
            trace.y,
            color=_COLOURS[trace.tone],
            label=_label(trace.label),
            rasterized=len(trace.y) > _FEW_POINTS,
            **style,
        )
    _label_x_axis(axes, chart.x_axis, [x for trace in chart.traces for x in trace.x])
    axes.set_ylabel(_label(chart.y_axis, 20))


def _draw_bars(axes: Axes, chart: Bars) -> None:
    # Few categories read best as rows with long names; many fit only as columns.
    upright = len(chart.categories) > 6
    thickness = 0.75 if chart.stacked else 0.75 / max(len(chart.series), 1)
    bases = [0.0] * len(chart.categories)
    for number, series in enumerate(chart.series):
        shift = 0 if chart.stacked else (number - (len(chart.series) - 1) / 2) * thickness
        places = [place + shift for place in range(len(chart.categories))]
        style = {"label": _label(series.label), **_fill(series.tone)}
        if series.spreads:
            pairs = list(zip(series.values, series.spreads, strict=True))
            errors = [
                [max(value - low, 0) for value, (low, _) in pairs],
                [max(high - value, 0) for value, (_, high) in pairs],
            ]
            style |= {"yerr" if upright else "xerr": errors, "capsize": 3}
        (axes.bar if upright else axes.barh)(places, series.values, thickness, bases, **style)
        if chart.stacked:
            bases = [base + value for base, value in zip(bases, series.values, strict=True)]
    are_counts = all(isinstance(value, Integral) for series in chart.series for value in series.values)
    axes.locator_params("y" if upright else "x", integer=are_counts)
    if upright:
        names = [_label(name, 12) for name in chart.categories]
        slant: dict[str, Any] = {"rotation": 25, "ha": "right"} if max(map(len, names)) * len(names) > 60 else {}
        axes.set_xticks(range(len(names)), names, **slant)
        axes.set_ylabel(_label(chart.axis, 20))
    else:
        _list_downwards(axes, chart.categories)
        axes.set_xlabel(_label(chart.axis, 60))
