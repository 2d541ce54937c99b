"""The checks on fitted objects and on feature functions, as asset checks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg

from sensorleak_dagster.checks.base import Check
from sensorleak_dagster.checks.models.fitted import CheckFitted, check_fitted
from sensorleak_dagster.checks.models.search import CheckSearch, check_search
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.orchestration.assets import Asset, AssetLike, SplitAssets, SplitsLike
from sensorleak_dagster.orchestration.loading import Dataset
from sensorleak_dagster.orchestration.results import CheckResult, check_result
from sensorleak_dagster.orchestration.step import Declared, build_check_step
from sensorleak_dagster.policy import Policy, require_policy
from sensorleak_dagster.replay.causality import CheckCausality, check_causality, require_function

Load = Callable[..., Any] | None


def build_fitted_check(
    estimator: AssetLike,
    splits: SplitsLike,
    policy: Policy,
    *,
    blocking: bool = True,
    split_partitions: bool | str | None = None,
    load: Load = None,
) -> Sequence[dg.AssetChecksDefinition]:
    """`check_fitted` on the asset that holds a fitted estimator. The other arguments are `build_leakage_checks`'s."""
    on = Asset.of(estimator)

    def examine(dataset: Dataset) -> Finding:
        return check_fitted(dataset.load_asset(on.key), dataset.load(), policy)

    return _build(CheckFitted(), examine, on, SplitAssets.of(splits, split_partitions, policy), policy, blocking, load)


def build_search_check(
    search: AssetLike,
    splits: SplitsLike,
    policy: Policy,
    *,
    blocking: bool = True,
    split_partitions: bool | str | None = None,
    load: Load = None,
) -> Sequence[dg.AssetChecksDefinition]:
    """`check_search` on the asset that holds a fitted search. The other arguments are `build_leakage_checks`'s."""
    on = Asset.of(search)

    def examine(dataset: Dataset) -> Finding:
        return check_search(dataset.load_asset(on.key), dataset.load(), policy)

    return _build(CheckSearch(), examine, on, SplitAssets.of(splits, split_partitions, policy), policy, blocking, load)


def build_causality_check(
    function: Callable[[Any], Any],
    data: SplitsLike,
    policy: Policy,
    *,
    on: AssetLike | None = None,
    name: str = CheckCausality.name,
    blocking: bool = True,
    split_partitions: bool | str | None = None,
    load: Load = None,
) -> Sequence[dg.AssetChecksDefinition]:
    """`check_causality` of a feature function, on the asset that it reads.

    Args:
        function: The plain function from a table to its features.
        data: The asset that the function reads, or a mapping from split label to asset.
        policy: Names the `time` and the split; one of them is enough.
        on: The asset that the function builds, to show the check there instead.
        name: The check's name, to tell several functions on one asset apart.
        blocking, split_partitions, load: As for `build_leakage_checks`.
    """
    require_function(function)

    def examine(dataset: Dataset) -> Finding:
        return check_causality(function, dataset.load(), policy)

    splits = SplitAssets.of(data, split_partitions, policy)
    return _build(CheckCausality(), examine, None if on is None else Asset.of(on), splits, policy, blocking, load, name)


def _build(
    check: Check,
    examine: Callable[[Dataset], Finding],
    on: Asset | None,
    splits: SplitAssets,
    policy: Policy,
    blocking: bool,
    load: Load,
    name: str | None = None,
) -> Sequence[dg.AssetChecksDefinition]:
    if role := check.missing_role(splits.with_target(require_policy(policy))):
        raise LeakageInputError(f"`{check.name}` needs `{role}`, which the policy does not give.")
    declared = replace(Declared.of(check, policy), name=name or check.name)

    def results(dataset: Dataset, _: Sequence[str]) -> Iterator[CheckResult]:
        yield check_result(replace(examine(dataset), check=declared.name))

    return build_check_step(declared.name, splits, [declared], results, blocking=blocking, load=load, on=on)
