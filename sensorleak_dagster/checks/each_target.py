"""Several targets, or the items of a sequence, measured one at a time and reported as one."""

from dataclasses import replace

import polars as pl

from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.dataset.reads import Reads
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.targets import target_items
from sensorleak_dagster.wording import count

_MOST_SUMMARIES = 3


def measure_each_target(check: Check, splits: Splits) -> Measurement:
    """What the check sees with any of the targets."""
    first = check.measurement(splits)
    if not check.each_target or first.reads.columns.keys().isdisjoint(splits.targets):
        return first
    items = {column: target_items(splits, column) for column in splits.targets}
    targets = [(column, item) for column, (chosen, _) in items.items() for item in chosen]
    if len(targets) == 1:
        return first
    every = [first, *(check.measurement(splits.for_target(*target)) for target in targets[1:])]
    found = sorted((each for each in every if each.found), key=lambda each: (bool(each.excuse), not each.proven))
    shown = found or [next((each for each in every if each.doubt), first)]
    total, reads = sum(size for _, size in items.values()), Reads()
    for each in every:
        reads.add(each.reads)
    summaries = list(dict.fromkeys(each.summary for each in shown))[:_MOST_SUMMARIES]
    examined = f"{len(targets):,} of " * (len(targets) < total) + count(total, "target")

    def details(limit: int | None) -> pl.DataFrame:
        tables = [each.details(limit) for each in shown if each.details]
        return pl.concat(tables or [pl.DataFrame()], how="diagonal_relaxed").unique(maintain_order=True)[:limit]

    return replace(
        shown[0],
        summary=" ".join([*summaries, f"{examined} were examined."]),
        affected=max((each.affected for each in shown), key=lambda affected: affected.rows),
        columns=list(dict.fromkeys(column for each in shown for column in each.columns)),
        places={
            column: [place for each in shown for place in each.places.get(column, ())]
            for one in shown
            for column in one.places
        },
        untested={column: reason for each in every for column, reason in each.untested.items()},
        exact=len(targets) == total and all(each.exact for each in every),
        details=details,
        reads=reads,
    )
