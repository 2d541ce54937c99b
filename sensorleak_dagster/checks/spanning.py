"""Groups, such as batches or undeclared subjects, that have rows on both sides."""

import narwhals as nw
import polars as pl

from sensorleak_dagster.checks.counting import ROWS, count_affected, gather_details, share_of_heldout
from sensorleak_dagster.dataset.layout import Pair
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs.engines import Frame, first_rows
from sensorleak_dagster.wording import verb

GROUP = "__sl_group"


class Spanning:
    """From a frame of `PARTITION`, `GROUP` and the number of `ROWS` that have both."""

    def __init__(self, splits: Splits, units: Frame) -> None:
        self._splits = splits
        self._units = units = splits.engine.keep(units.drop_nulls(GROUP))
        self._heldout = {
            pair: units.filter(pair.is_heldout).join(units.filter(pair.is_train), on=GROUP, how="semi")
            for pair in splits.pairs
        }
        self.affected = count_affected(splits, list(self._heldout.values()), [GROUP])
        shared = nw.concat(list(self._heldout.values()))
        self.groups: int = splits.collect(shared.select(nw.col(GROUP).n_unique())).item()

    @property
    def predicate(self) -> str:
        """For example "are on both sides (3 of 5 test rows)"."""
        return f"{verb(self.groups, 'is', 'are')} on both sides ({share_of_heldout(self._splits, self.affected.rows)})"

    def details(self, limit: int | None) -> pl.DataFrame:
        return gather_details(self._splits.pairs, self._rows_of, limit, ["group", "train_rows", "test_rows"])

    def _rows_of(self, pair: Pair, limit: int | None) -> pl.DataFrame:
        total = nw.col(ROWS).sum().cast(nw.Int64)
        train = self._units.filter(pair.is_train).group_by(GROUP).agg(train_rows=total)
        sides = train.join(self._heldout[pair].group_by(GROUP).agg(test_rows=total), on=GROUP)
        rows = self._splits.collect(first_rows(sides, limit, GROUP))
        return self._splits.labelled(rows.rename({GROUP: "group"}), pair)
