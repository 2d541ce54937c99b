"""The table checks on a pipeline's splits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from zlib import crc32

import dagster as dg

from sensorleak_dagster.auditing import choose_checks, run_checks
from sensorleak_dagster.data.splits import Splits
from sensorleak_dagster.orchestration.assets import SplitAssets, SplitsLike
from sensorleak_dagster.orchestration.loading import Dataset
from sensorleak_dagster.orchestration.results import check_result
from sensorleak_dagster.orchestration.step import Declared, build_check_step
from sensorleak_dagster.policy import Policy


def build_leakage_checks(
    splits: SplitsLike,
    policy: Policy,
    *,
    checks: str | Iterable[str] | None = None,
    blocking: bool = True,
    split_partitions: bool | str | None = None,
    load: Callable[..., Any] | None = None,
    model: Any = None,
) -> Sequence[dg.AssetChecksDefinition]:
    """Asset checks that audit a split whenever any part of it is materialized.

    Args:
        splits: An asset with a split column, a mapping from split label to asset, or a `multi_asset` of splits.
        policy: The roles of the columns, and what the model must generalize to.
        checks: The checks to run. By default, all whose roles the policy gives.
        blocking: Whether a finding of severity `error` stops the assets downstream.
        split_partitions: True, or the name of a dimension, where the asset's partitions are the splits.
        load: Reads a table that no IO manager holds. It may take `context`, `asset_key`, `partition_key`, `split`,
            resources, and one more parameter for the value that the asset returned.
        model: The estimator for the checks that fit one.

    Raises:
        LeakageInputError: The arguments do not fit each other or the assets.
    """
    assets = SplitAssets.of(splits, split_partitions)
    chosen, _ = choose_checks(policy, checks, model)

    def examine(dataset: Dataset, names: Sequence[str]) -> Iterator[dg.AssetCheckResult]:
        data = Splits(dataset.load(), policy)
        for finding in run_checks(data, [check for check in chosen if check.name in names]):
            yield check_result(finding, data.notes)

    # Calls that name different checks of one asset need steps of different names.
    suffix = "" if checks is None else f"_{crc32(' '.join(check.name for check in chosen).encode()):08x}"
    declared = [Declared.of(check, policy) for check in chosen]
    return build_check_step(f"leakage_checks{suffix}", assets, declared, examine, blocking=blocking, load=load)
