"""What a replay saw, as a finding with its picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from sensorleak_dagster.charts import Plot, Trace
from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.finding import Coverage, Cure, Finding
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.replay.baseline import FUTURE, HELDOUT, HORIZON, LAST, OWN_TARGET, ROWS, Move
from sensorleak_dagster.replay.blocks import TIME, stem
from sensorleak_dagster.replay.engine import Replay
from sensorleak_dagster.replay.matching import streams_of
from sensorleak_dagster.verdict import judge
from sensorleak_dagster.wording import count, duration, listing, quote, verb

# Each rule's rows that moved, and the rows that were altered.
_WORDS = {
    FUTURE: ("earlier rows", "the later rows are"),
    HELDOUT: ("train rows", "the held-out rows are"),
    LAST: ("what comes before the last split", "the last split is"),
    OWN_TARGET: ("a row", "its own target is"),
    HORIZON: ("rows more than `horizon` earlier", "the later rows are"),
}
_CURES = {
    LAST: "Fit, stop early, select and set thresholds on train or validation. Score on test in an asset not listed.",
    OWN_TARGET: "Shift the target by one row or more before you make features from it.",
    HORIZON: "Set `horizon` to how far the label looks ahead, and scale or bin it by train rows alone.",
}
_PICTURED_ROWS = 60


@dataclass(frozen=True)
class Outcome:
    """Plain data, which can leave the process that ran the steps."""

    seen: Measurement
    coverage: Coverage = field(default_factory=Coverage)
    heldout_rows: int = 0
    evidence: Sequence[dict[str, Any]] = ()
    chart: Plot | None = None


@dataclass(frozen=True)
class PipelineReplay(Check):
    name = "pipeline_replay"
    kind = "proof"
    claim = "no step reads the future or the held-out rows, by running the steps again on altered data"
    remedy = (
        "Compute each row from the rows up to its own time (trailing windows, causal filters, forward fills), and "
        "fit or select on train rows alone."
    )

    def measure(self, splits: Splits) -> Measurement:
        outcome: Outcome = self.model
        chart = outcome.chart
        details = pl.DataFrame(outcome.evidence)
        return replace(outcome.seen, details=lambda limit: details[:limit], chart=(lambda: chart) if chart else None)

    def finding(self, policy: Policy) -> Finding:
        """The sources need not be tables, so the verdict is shown none. Replay counts its own coverage."""
        rules = {name: value for name, value in policy.to_dict().items() if name in ("severities", "accepted")}
        splits = Splits(pl.DataFrame({"split": ["train", "test"], "value": [0, 1]}), Policy(**rules))
        found = judge(self, self.measure(splits), splits)
        return replace(found, coverage=self.model.coverage, heldout_rows=self.model.heldout_rows)


def outcome_of(replay: Replay) -> Outcome:
    pipeline, order = replay.pipeline, list(replay.pipeline.parents)
    leaks = sorted(replay.leaks, key=lambda move: order.index(move.name))
    # Of all the runs in which a column moved, the one in which most rows did speaks for it.
    worst: dict[tuple[str, str, str], Move] = {}
    for move in leaks:
        known = worst.setdefault((move.name, move.rule, move.column), move)
        if move.cut is not None and (known.removed, _reach(move)) > (move.removed, _reach(known)):
            worst[move.name, move.rule, move.column] = move
    first = [move for move in worst.values() if move.name == leaks[0].name]
    sentences = [_sentence([move for move in first if move.rule == rule]) for rule in _WORDS]
    if others := _apart_from_first([move.name for move in leaks], pipeline.parents):
        sentences.append(f"{listing(others)} {verb(len(others), 'leaks', 'leak')} too.")
    coverage = _coverage(replay)
    if not leaks and not replay.doubts:
        sentences.append(f"In {count(replay.runs, 'run')} of {listing(order)}, nothing moved that should not have.")
    # That explains a leak in a later step, and is worth knowing where no `horizon` bounds it.
    if (ahead := replay.labels_ahead) and (ahead[0].name != leaks[0].name if leaks else not pipeline.policy.horizon):
        move = max((each for each in ahead if each.name == ahead[0].name), key=_reach)
        sentences.append(
            f"In {quote(move.name)}, the label {quote(move.column)} {_reads(move)}, so no feature may be made from it."
        )
    if 0 < replay.rows < replay.source_rows and replay.is_sample:
        sentences.append(f"Stretches with {replay.rows:,} of the {replay.source_rows:,} source rows were replayed.")
    if replay.unaltered and not pipeline.after_splits and not replay.doubts:
        sentences.append(f"Not altered, for lack of times or ids: {listing(replay.unaltered)}.")
    if replay.ids and not leaks and not replay.doubts:
        sentences.append(f"Taken for ids, and not altered: {listing(sorted(replay.ids))}.")
    goals, rules = pipeline.policy.goals, {move.rule for move in leaks}
    # A whole recording may be filtered at once where the model is meant for other recordings.
    offline = bool(pipeline.splits and goals) and "future" not in goals and rules == {FUTURE}
    if offline:
        sentences.append("That is a leak if the model is to run as the data arrives.")
    cures = [_CURES.get(HORIZON if _is_label(move, replay) else move.rule) for move in first]
    seen = Measurement(
        found=bool(leaks),
        summary=" ".join(filter(None, sentences)),
        columns=(columns := list(dict.fromkeys(move.column for move in first if move.column != ROWS))),
        metrics={"changed_columns": len(columns), "runs": replay.runs},
        doubt=" ".join(replay.doubts) or None,
        proven=not offline,
        exact=not (replay.is_sample or pipeline.policy.time),
        cure=Cure(str(cures[0])) if cures and all(cures) else None,
    )
    evidence = [
        {
            **({"asset": move.name} if pipeline.splits else {}),
            "column": move.column,
            "changes_when": _when(move),
            "reads_ahead": _ahead(move),
            "changed_rows": len(move.rows),
            "first_output_row": int(move.rows.min()),
        }
        for move in worst.values()
    ]
    held = sum(int(mask.sum()) for mask in replay.held.values()) if replay.is_split else 0
    return Outcome(seen, coverage, held, evidence, _picture(first, replay))


def _is_label(move: Move, replay: Replay) -> bool:
    """Whether it is a label beside other columns, and so not a feature too."""
    return stem(move.column) in replay.reader.targets and len(move.before.columns) > 1 and not move.before.is_state


def _apart_from_first(names: Sequence[str], parents: Mapping[str, Sequence[str]]) -> list[str]:
    """Those that are not made from the first, and so have a leak of their own."""
    tainted = set(names[:1])
    for name, inputs in parents.items():
        tainted |= set() if tainted.isdisjoint(inputs) else {name}
    return [name for name in dict.fromkeys(names) if name not in tainted]


def _coverage(replay: Replay) -> Coverage:
    columns: dict[str, None] = {}
    skipped = dict.fromkeys(replay.unaltered, "has no times or ids that the splits share")
    for place, block in replay.base.of(replay.pipeline.results if replay.base.values else ()).items():
        for column in block.columns:
            if (place, column) in replay.random:
                skipped[stem(column)] = "differs between two runs on the same rows"
            elif column in (replay.policy.ignore or ()):
                skipped[column] = "listed in `ignore`"
            elif place in replay.compared:
                columns[stem(column)] = None
    skipped = {name: reason for name, reason in skipped.items() if name not in columns}
    return Coverage(replay.rows if columns else 0, list(columns), skipped)


def _when(move: Move) -> str:
    return f"{_WORDS[move.rule][1]} {'removed' if move.removed else 'altered'}"


def _reach(move: Move) -> float:
    """From the earliest row that moved to the first that was altered."""
    return 0 if move.cut is None or TIME not in move.before.keys else move.cut - move.before.keys[TIME][move.rows].min()


def _ahead(move: Move) -> str | None:
    if not (reach := round(float(_reach(move)), 6)):
        return None
    times = move.before.keys[TIME]
    if times[move.rows].min() <= np.nanquantile(times[times < move.cut], 0.1):
        return "any distance"
    return duration(timedelta(seconds=reach) if move.before.dated else reach)


def _reads(move: Move) -> str:
    ahead = _ahead(move)
    return f"reads {'' if ahead == 'any distance' else 'up to '}{ahead} ahead"


def _sentence(moves: Sequence[Move]) -> str:
    if not moves:
        return ""
    move, columns = max(moves, key=_reach), [move.column for move in moves if move.column != ROWS]
    what = f"{listing(columns)} {verb(len(columns), 'changes', 'change')}" if columns else "the choice of rows changes"
    where = "" if move.before.sides is None and move.rule == LAST else f" in {_WORDS[move.rule][0]}"
    reach = f": it {_reads(move)}" if _ahead(move) else ""
    return f"In {quote(move.name)}, {what}{where} when {_when(move)}{reach}."


def _picture(moves: Sequence[Move], replay: Replay) -> Plot | None:
    """One stream around one cut. The altered rows are drawn as they really are."""
    drawable = [
        move for move in moves if move.values is not None and move.values.ndim == 1 and not move.before.is_state
    ]
    if not drawable:
        return None
    move = max(drawable, key=lambda each: (each.cut is not None, not each.removed))
    block = move.before
    times = block.keys.get(TIME, np.arange(block.rows, dtype=np.float64))
    old, new = block.values(move.column), np.full(block.rows, np.nan)
    new[move.rows] = move.values
    streams, last = streams_of(block, replay.reader.ids), move.rows[np.argmax(times[move.rows])]
    rows = np.flatnonzero(streams == streams[last])
    rows = rows[np.argsort(times[rows], kind="stable")]
    at = int(np.flatnonzero(rows == last)[0]) + 1
    rows = rows[max(at - _PICTURED_ROWS, 0) : at + _PICTURED_ROWS // 2]
    held = np.full(block.rows, False) if block.sides is None else block.sides >= max(replay.first_held, 1)
    is_altered = held if move.cut is None else times >= move.cut

    def trace(label: str, tone: Any, values: Any, picked: Any) -> Trace:
        shown = rows[picked[rows] & np.isfinite(values[rows]) & ~np.isnan(times[rows])]
        x = pd.to_datetime(times[shown], unit="s").round("us").to_pydatetime() if block.dated else times[shown]
        return Trace(label, tone, x.tolist(), values[shown].tolist(), joined=tone != "leak")

    traces = [
        trace("As built", "train", old, ~is_altered),
        trace("Source altered here", "heldout", old, is_altered),
        trace("Changed with it", "leak", new, ~np.isnan(new)),
    ]
    axis = str(replay.policy.time) if TIME in block.keys else "row"
    return Plot(f"{move.column} in {move.name}", axis, move.column, [each for each in traces if each.x])
