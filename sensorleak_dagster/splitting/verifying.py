"""Asking the audit about a proposed split, so that `make_split` hides no leak and returns none that it could cure."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import polars as pl

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.checks.columns.future_features import FutureFeatures
from sensorleak_dagster.checks.columns.pooled_preprocessing import PooledPreprocessing
from sensorleak_dagster.checks.rows.duplicate_rows import DuplicateRows
from sensorleak_dagster.checks.rows.near_duplicates import NearDuplicates
from sensorleak_dagster.checks.rows.shared_samples import SharedSamples
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.splitting.splitter import Splitter
from sensorleak_dagster.stats.arrays import Array, codes
from sensorleak_dagster.verdict import run_checks

logger = logging.getLogger("sensorleak_dagster")
_SIDE = "__sl_side"
# Up to this share of the held-out rows, dropping the matched ones costs less than searching for a better split.
_FEW_MATCHES = 0.05
# A side that keeps less than this share of its rows is no longer the split that was asked for.
_LEAST_KEPT = 0.25
# Each round about halves the number of groups.
_MOST_ROUNDS = 20

Sides = tuple[Array, Counter[str]]
_FIRST_SPLITS: ContextVar[dict[object, Sides] | None] = ContextVar("first splits", default=None)


@contextmanager
def same_sides() -> Iterator[None]:
    """Within it, rows with the same roles keep their first sides. Replay alters the labels that a split balances."""
    token = _FIRST_SPLITS.set({})
    try:
        yield
    finally:
        _FIRST_SPLITS.reset(token)


def verified_split(table: pl.DataFrame, policy: Policy, shares: Array, seed: int, *, stable: bool) -> Sides:
    """Each row's side, or -1 if it is dropped; and the rows dropped for each reason."""
    if (first := _FIRST_SPLITS.get()) is None:
        return _split(table, policy, shares, seed, stable)
    roles = [name for name in policy.role_columns if name not in policy.targets]
    rows = table[roles].hash_rows().to_numpy().tobytes() if roles else table.height
    if (key := (policy, shares.tobytes(), seed, stable, rows)) not in first:
        first[key] = _split(table, policy, shares, seed, stable)
    return first[key]


def _split(table: pl.DataFrame, policy: Policy, shares: Array, seed: int, stable: bool) -> Sides:
    splitter = Splitter(table, policy, seed)
    sides, dropped = splitter.split(shares, stable=stable)
    matches = _matches(table, policy, sides)
    largest = max(int(len(sides) * shares.min()), 1)
    # Windows often come in the order in which they were cut, and then blocks of rows have the fewest borders.
    for groups in (lambda: np.arange(table.height) // largest, lambda: _matched_groups(table, policy, largest, seed)):
        if len(matches) > _FEW_MATCHES * np.sum(sides > 0) and not (stable or splitter.roles.ordered):
            other = Splitter(table, policy, seed, together=groups()).split(shares)
            if len(fewer := _matches(table, policy, other[0])) < len(matches):
                (sides, dropped), matches = other, fewer
    sizes = np.bincount(sides[sides >= 0])
    if len(matches):
        # Count the matched rows as train and search again, to drop their neighbours too.
        trained_on = np.where(np.isin(np.arange(len(sides)), matches[:, 0]), 0, sides)
        matches = np.concatenate([matches, _matches(table, policy, trained_on)])
    # Dropping rows can make weak matches significant, so repeat.
    while len(matches):
        sides[matches[:, 0]] = -1
        dropped["for sharing raw samples or a recording with an earlier side"] += len(np.unique(matches[:, 0]))
        if (np.bincount(sides[sides >= 0], minlength=len(sizes)) < _LEAST_KEPT * sizes).any():
            raise LeakageInputError(
                "Nearly all held-out rows share raw samples with train rows, however these rows are split. Split the "
                "recordings before cutting windows, or name each window's span in `window_start` and `window_end`."
            )
        matches = _matches(table, policy, sides)
    if dropped:
        _refuse_hidden_leaks(table, policy, sides, forecast=splitter.roles.timed)
    return sides, dropped


def _matches(table: pl.DataFrame, policy: Policy, sides: Array) -> Array:
    """Pairs of a held-out row and an earlier row that the audit would block, and that no declared role reveals."""
    checks: list[Check] = [SharedSamples()]
    checks += [DuplicateRows()] if policy.file else []
    checks += [NearDuplicates()] if NearDuplicates().severity(policy) == "error" else []
    none = np.empty((0, 2), dtype=np.int64)
    if not np.bincount(sides + 1, minlength=3)[1:].all():
        return none
    splits = _as_splits(table, policy, sides)
    findings = run_checks(splits, checks, raise_bad_input=True)
    blocked = [each for each in findings if each.status == "leak" and each.severity == "error"]
    pairs = [each.details()[["test_row", "train_row"]].to_numpy() for each in blocked]
    return np.concatenate([none, *pairs])


def _matched_groups(table: pl.DataFrame, policy: Policy, largest: int, seed: int) -> Array:
    """Stretches of windows that overlap one another, in whatever order the rows come.

    Each round deals the groups to two sides, and joins those that match across them (Borůvka's algorithm).
    """
    from scipy.cluster.hierarchy import DisjointSet

    groups, rng = np.arange(table.height), np.random.default_rng(seed)
    for _ in range(_MOST_ROUNDS):
        sizes = np.bincount(groups).tolist()
        joined, sides = DisjointSet(range(len(sizes))), rng.permutation(len(sizes))[groups] % 2
        matches = _matches(table, policy, sides)
        for pair in np.unique(groups[matches], axis=0).tolist():
            one, other = (joined[group] for group in pair)
            if sizes[one] + sizes[other] <= largest and joined.merge(one, other):
                sizes[joined[one]] = sizes[one] + sizes[other]
        groups = codes(np.array([joined[group] for group in range(len(sizes))]))[groups]
        if joined.n_subsets == len(sizes) or len(matches) < _FEW_MATCHES * table.height / 10:
            break
    return groups


def _refuse_hidden_leaks(table: pl.DataFrame, policy: Policy, sides: Array, *, forecast: bool) -> None:
    """A statistic over all rows is no longer exact once some are dropped, so the audit would then miss it."""
    checks = [PooledPreprocessing(), *([FutureFeatures()] if forecast else [])]
    policy = policy.replace(on_missing="skip")
    leaks = _leaks(_as_splits(table, policy, np.where(sides < 0, sides.max(), sides)), checks)
    if not leaks:
        return
    kept = table.filter(sides >= 0)
    after = _leaks(_as_splits(kept, policy, sides[sides >= 0]), [check for check in checks if check.name in leaks])
    for name, leak in leaks.items():
        if name in after and after[name].severity == leak.severity and set(leak.columns) <= set(after[name].columns):
            continue
        message = f"The split must drop rows, and without them `{name}` could no longer see this leak: {leak.summary}"
        if leak.severity == "error":
            advice = f'To split the table as it is, lower `{name}` to "warn" in `severities`.'
            raise LeakageInputError(f"{message} {leak.remedy} {advice}", "severities")
        logger.warning("%s %s", message, leak.remedy)


def _leaks(splits: Splits, checks: Sequence[Check]) -> dict[str, Finding]:
    return {finding.check: finding for finding in run_checks(splits, checks) if finding.status == "leak"}


def _as_splits(table: pl.DataFrame, policy: Policy, sides: Array) -> Splits:
    labels = ["train", "test"] if sides.max() == 1 else ["train", "validation", "test"]
    column = pl.Series(_SIDE, [*labels, "dropped"], pl.Enum([*labels, "dropped"])).gather(sides)
    return Splits(table.with_columns(column), policy.replace(split=_SIDE, order=labels))
