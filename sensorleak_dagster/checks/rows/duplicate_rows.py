"""Held-out rows that are copies of train rows."""

from functools import partial

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.base import Check, Measurement, Missing
from sensorleak_dagster.checks.counting import count_affected, gather_details, share_of_heldout
from sensorleak_dagster.checks.rows.equal_files import file_matches
from sensorleak_dagster.checks.rows.equal_rows import Comparison, Matches, copy_details
from sensorleak_dagster.dataset.kinds import BOOKKEEPING, Kind, features_of
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.wording import count, listing, verb


class DuplicateRows(Check):
    name = "duplicate_rows"
    kind = "proof"
    claim = "no held-out row is a copy of a train row"
    remedy = "Remove repeated rows before splitting and oversample only train, or keep copies on one side"
    resplits = True
    expectation = "ExpectSplitsToHaveNoDuplicateRows"
    can_hide_in = (Kind.NUMBER, Kind.DURATION, Kind.WINDOW, Kind.TEXT, Kind.TAGS, Kind.OPAQUE)

    def measure(self, splits: Splits) -> Measurement:
        file = splits.policy.file
        if not splits.features and not file:
            summary = "The table has no feature columns, so no row can copy another's."
            doubt = "Name the columns to compare in `features`." if self.named else None
            return Measurement(found=False, applies=False, summary=summary, metrics={"matching_rows": 0}, doubt=doubt)
        matches, missing, unread = file_matches(splits) if file else ([], Missing(), [])
        same_files = count_affected(splits, [each.copies for each in matches]).rows
        sentences, columns = ([_file_summary(splits, same_files)] if file else []), [str(file)] * bool(same_files)
        matches = matches if same_files else []
        if splits.features:
            comparison = Comparison(splits)
            equal = [found for pair in splits.pairs if (found := comparison.matches(pair))]
            copies = count_affected(splits, [each.copies for each in equal]).rows
            sentences.append(_summary(splits, comparison.columns, copies, equal))
            matches, columns = matches + equal, columns + comparison.columns * (copies > 0)
        matching_rows = count_affected(splits, [each.rows for each in matches]).rows
        affected = count_affected(splits, [each.copies for each in matches])
        return Measurement(
            found=affected.rows > 0,
            summary=" ".join(sentences),
            affected=affected,
            columns=columns,
            metrics={"matching_rows": matching_rows},
            missing=missing,
            doubt=f"These are not local files with contents to read: {listing(unread)}." if unread else None,
            irrelevant={file: "its files were compared as bytes, and their contents were not decoded"} if file else {},
            proven=bool(same_files) or (any(each.proven for each in matches) and not _may_be_settings(splits)),
            exact=all(each.exact for each in matches),
            details=lambda limit: gather_details(
                matches, partial(copy_details, splits), limit, ["train_row", "test_row", "train_copies"]
            ),
            chart=lambda: _chart(splits, affected.rows, matching_rows),
        )


def _may_be_settings(splits: Splits) -> list[str]:
    """Held out on purpose, a temperature marks the side too. Only equal labels then show that the rest is a copy."""
    return [] if splits.policy.target else features_of(splits, Kind.MARK)


def _chart(splits: Splits, copies: int, matching_rows: int) -> Bars:
    series = [
        BarSeries("copy of a train row", "leak", [copies]),
        BarSeries("equal to one by chance", "train", [matching_rows - copies]),
        BarSeries("different", "heldout", [splits.heldout_rows - matching_rows]),
    ]
    return Bars(
        "Held-out rows against train", "rows", [splits.heldout_name], [each for each in series if each.values[0]], True
    )


def _file_summary(splits: Splits, copies: int) -> str:
    rows = share_of_heldout(splits, copies) if copies else f"No {splits.heldout_name} row"
    return f"{rows} {verb(copies or 1, 'names', 'name')} a file with the same bytes as that of {splits.train_row}."


def _summary(splits: Splits, compared: list[str], copies: int, matches: list[Matches]) -> str:
    features = listing(compared) if len(compared) <= 3 else f"all {len(compared):,} features"
    scope = f"{splits.train_row} in {features}"
    by_chance = count_affected(splits, [each.rows for each in matches]).rows - copies
    if copies:
        sentence = f"{share_of_heldout(splits, copies)} {verb(copies, 'copies', 'copy')} {scope}"
        sentence += f"; chance explains {count(by_chance, 'more match', 'more matches')}" if by_chance else ""
    elif by_chance:
        sentence = (
            f"{share_of_heldout(splits, by_chance)} {verb(by_chance, 'equals', 'equal')} {scope}, "
            "which chance explains in values this coarse or common"
        )
    else:
        sentence = f"No {splits.heldout_name} row equals {scope}"
    if left_out := [column for column in features_of(splits, *BOOKKEEPING) if column not in compared]:
        sentence += f" (leaving out {listing(left_out)} as ids, times or marks of the side)"
    sentence += "." if all(each.exact for each in matches) else "; chance was judged on the rarest matches only."
    if copies and not any(each.proven for each in matches):
        sentence += " Their labels, times or count suggest that they may be stale or shared readings, not copies."
    elif copies and (settings := _may_be_settings(splits)):
        sentence += f" If {listing(settings)} was held out on purpose, these are not copies."
    return sentence
