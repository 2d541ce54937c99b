"""Scalers, PCA, imputers and target encoders that were fitted with held-out rows included.

Each fit makes some statistic exact on the rows that it saw. Every statistic is tried on every pool of rows: it is a
leak where it holds for train and held-out rows together and not for train alone, or for a held-out side on its own.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.columns.pooled_preprocessing.chance import fits
from sensorleak_dagster.checks.columns.pooled_preprocessing.encoding import target_encoding
from sensorleak_dagster.checks.columns.pooled_preprocessing.imputation import fills
from sensorleak_dagster.checks.columns.pooled_preprocessing.numbers import Numbers, TableNumbers
from sensorleak_dagster.checks.columns.pooled_preprocessing.pools import (
    Fit,
    Pool,
    heldout_sides,
    pools_of,
    prefix_in_time,
    subjects,
)
from sensorleak_dagster.checks.columns.pooled_preprocessing.ranges import extremes
from sensorleak_dagster.checks.columns.pooled_preprocessing.scalers import moments, quartiles, ranks
from sensorleak_dagster.checks.columns.pooled_preprocessing.windows import View, window_views
from sensorleak_dagster.checks.culprits import Culprit, blame
from sensorleak_dagster.dataset.kinds import Kind, features_of
from sensorleak_dagster.dataset.layout import among
from sensorleak_dagster.dataset.numeric import numeric_features
from sensorleak_dagster.dataset.raw_windows import window_columns
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.stats.evidence import quietly
from sensorleak_dagster.wording import count, listing

_SUBJECTS = "scaling each subject on its own does that too, which naming `entity` would tell apart"


class PooledPreprocessing(Check):
    name = "pooled_preprocessing"
    kind = "proof"
    claim = "no scaler, PCA, imputer or target encoder was fitted with held-out rows included"
    remedy = (
        "Split first, fit each step on the train rows alone, and apply it to the others; a scikit-learn `Pipeline` "
        "does that in every fold."
    )
    expectation = "ExpectPreprocessingToBeFittedOnTrain"
    each_target = True
    can_hide_in = (Kind.NUMBER, Kind.WINDOW, Kind.OPAQUE)

    def measure(self, splits: Splits) -> Measurement:
        columns = numeric_features(splits)
        if not (features := len(columns) + len(features_of(splits, Kind.WINDOW))):
            summary = "The table has no numeric feature that a step could have been fitted to."
            return Measurement(found=False, applies=False, summary=summary)
        with quietly():
            found = splits.shared("pooled scalers", lambda: _scalers_and_fills(splits))
            if columns and splits.policy.target:
                table = _table(splits)
                encoded = [(pool, list(target_encoding(table, pool))) for pool in pools_of(splits)]
                found = [each for pool, fit in encoded for each in _culprits(splits, table, pool, fit)] + found
        cleared = (
            f"No trace of a fit on {splits.heldout_name} rows in {count(features, 'numeric feature')}, though values "
            "alone cannot show feature selection, or a fit whose trace a later step erased."
        )
        return blame(splits, sorted(found, key=lambda culprit: not culprit.proven), cleared)


def _table(splits: Splits) -> TableNumbers:
    return splits.shared("table numbers", lambda: TableNumbers(splits, numeric_features(splits)))


def _scalers_and_fills(splits: Splits) -> list[Culprit]:
    found: list[Culprit] = []
    if numeric_features(splits):
        table = _table(splits)
        for numbers, pool in [*((table, pool) for pool in pools_of(splits)), *prefix_in_time(table)]:
            found += _culprits(splits, numbers, pool, list(_fits(numbers, pool)))
        for pool in heldout_sides(splits):
            found += _culprits(splits, table, pool, _fitted_on_itself(table, pool))
    proven = {culprit.column for culprit in found if culprit.proven}
    views = window_views(splits, [columns for columns in window_columns(splits) if not proven.issuperset(columns)])
    in_windows: list[Culprit] = []
    for view in views:
        for pool in pools_of(splits):
            if not {each.column for each in in_windows if each.proven}.issuperset(chain(*view.windows.group)):
                in_windows += _culprits(splits, view, pool, list(_fits(view, pool)))
    return in_windows + found


def _fits(numbers: Numbers, pool: Pool) -> Iterator[Fit]:
    """The more particular statistics first, as a column is blamed once."""
    ties_count = not (isinstance(numbers, View) and numbers.repeats)
    for statistics in (ranks, moments, quartiles, *[fills] * ties_count):
        for statistic in statistics(numbers, pool):
            yield from fits(numbers, pool, statistic)
        # Where windows overlap, a reading passes through every place but for those at the end of its stream.
        if statistics is moments and not (
            isinstance(numbers, View) and numbers.are_places and numbers.windows.continues.any()
        ):
            yield from extremes(numbers, pool)


def _fitted_on_itself(table: TableNumbers, pool: Pool) -> list[Fit]:
    """Subjects that are each scaled on their own leave the same trace, and are no leak if held out whole."""
    found, policy = list(_fits(table, pool)), table.splits.policy
    parts = subjects(table, np.unique([fit.at for fit in found])) if found else []
    if any(any(_fits(part, replace(pool, partitions=np.unique(part.sides).tolist()))) for part in parts):
        return []
    # Without roles, the rows may be those of subjects that nothing tells apart.
    return [replace(fit, proven=bool(policy.group_keys or policy.time)) for fit in found]


def _culprits(splits: Splits, numbers: Numbers, pool: Pool, found: list[Fit]) -> Iterator[Culprit]:
    """One for each column, which names the channels of a window."""
    by_column = defaultdict(list)
    for fit in sorted(found, key=lambda fit: not fit.proven):
        for column in numbers.columns[fit.at] if isinstance(numbers, View) else [numbers.names[fit.at]]:
            by_column[column].append(fit)
    for column, (fit, *others) in by_column.items():
        channels = dict.fromkeys(numbers.names[each.at] for each in (fit, *others) if each.mechanism == fit.mechanism)
        places = [name for name in channels if name.count("[") > column.count("[")]
        where = f", in {listing(places)}" if places else ""
        trace = f"{fit.trace} with them, and not without" if pool.trains else f"{fit.trace} on them alone"
        step, mechanism = fit.step, fit.mechanism
        if not fit.proven:
            doubt = "chance can do that where rows were dropped after an honest fit" if pool.trains else _SUBJECTS
            step, trace = f"probably {step}", f"{trace}, though {doubt}"
            mechanism = "likely_imputation" if "imputation" in mechanism else mechanism
        description = f"{{was}} {step} {pool.words}{where}: {trace}"
        yield Culprit(
            column, mechanism, description, fit.chart, among(pool.partitions), proven=fit.proven, places=places
        )
