"""From what a check read to its coverage, and the features that it should have examined and did not."""

from dataclasses import dataclass

import narwhals as nw

from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.dataset.kinds import Kind, kinds_of
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.finding import NOT_NEEDED, Coverage, Cure
from sensorleak_dagster.wording import listing, original

_UNUSED = "List such columns in `ignore` if the model does not use them."
_UNPACK = f"Unpack them into columns of numbers, of lists of numbers, or of text. {_UNUSED}"
# Query planners take very long over one condition on thousands of columns.
_BATCH = 20


@dataclass(frozen=True)
class UnreadFeatures:
    """Why the features cannot be cleared, and what would let them be."""

    sentence: str
    cure: Cure
    columns: list[str]


def cover(check: Check, seen: Measurement, splits: Splits) -> tuple[Coverage, UnreadFeatures | None]:
    """Each feature is either examined or skipped for a reason."""
    kinds = kinds_of(splits) if check.can_hide_in else {}
    left_out = {*seen.untested, *seen.irrelevant}
    examined = {
        column: None for column in seen.reads.columns if column not in left_out and kinds.get(column) is not Kind.EMPTY
    }
    skipped = dict.fromkeys(splits.policy.ignore or (), "listed in `ignore`")
    skipped |= dict.fromkeys(splits.unshared, "not in every split") | dict(seen.irrelevant)
    skipped |= dict.fromkeys(
        splits.targets[1:] if splits.policy.target in examined else (), "only the first target is used"
    )
    untested = {}
    for column in (column for column in splits.features if column not in examined):
        kind = kinds.get(column)
        reason = f"holds {kind.value}" if kind else NOT_NEEDED
        skipped[column] = seen.untested.get(column) or seen.irrelevant.get(column) or reason
        if column in seen.untested or (kind in check.can_hide_in and column not in seen.irrelevant):
            untested[column] = skipped[column]
    unread = _unread(untested, kinds) or (_empty_side(splits) if kinds else None)
    read_rows = examined or (seen.irrelevant and seen.applies)
    rows = min(seen.reads.rows(splits.rows), splits.rows - seen.missing.rows) if read_rows else 0
    names = dict.fromkeys(map(splits.given_name, examined))
    # If a part of a matrix was read, its unread parts are listed as `X[3]`.
    reasons = {
        original(column) if splits.given_name(column) in names else splits.given_name(column): reason
        for column, reason in skipped.items()
        if column not in examined
    }
    return Coverage(rows, list(names), reasons, seen.applies or unread is not None), unread


def _unread(untested: dict[str, str], kinds: dict[str, Kind]) -> UnreadFeatures | None:
    if not untested:
        return None
    by_reason: dict[str, list[str]] = {}
    for column, reason in untested.items():
        by_reason.setdefault(reason, []).append(column)
    parts = "; ".join(f"{listing(columns)} ({reason})" for reason, columns in by_reason.items())
    packed = any(kinds.get(column) in (Kind.OPAQUE, Kind.TAGS) for column in untested)
    advice = _UNPACK if packed else f"Audit them a few at a time, by naming them in `features`. {_UNUSED}"
    return UnreadFeatures(
        f"Not examined, though the leak could be there: {parts}.", Cure(advice, field="ignore"), list(untested)
    )


def _empty_side(splits: Splits) -> UnreadFeatures | None:
    """A side on which every feature is null leaves nothing to compare."""

    def find() -> bool:
        features = splits.features
        wanted = {partition for partition, size in enumerate(splits.layout.sizes) if size}
        filled: set[int] = set()
        # The first feature usually has values on every side.
        batches = [features[:1], *(features[at : at + _BATCH] for at in range(1, len(features), _BATCH))]
        for batch in batches:
            rows = splits.frame(*batch)
            if splits.known_complete(*batch) or filled == wanted:
                return False
            present = nw.any_horizontal(*(~nw.col(column).is_null() for column in batch), ignore_nulls=False)
            filled.update(splits.collect(rows.filter(present).select(splits.partition).unique()).to_series())
        return any(filled.isdisjoint(side) for pair in splits.pairs for side in (pair.train, pair.heldout))

    if not splits.shared("empty side", find):
        return None
    sentence = f"A whole side has only nulls in {listing(splits.features)}, which leaves nothing to examine."
    return UnreadFeatures(sentence, Cure("Check the step that fills in the features."), splits.features)
