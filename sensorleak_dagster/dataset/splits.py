"""The prepared data that every check reads."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.dataset.columns import Columns, require_column
from sensorleak_dagster.dataset.layout import PARTITION, Layout, Pair, arrange, arrange_indices
from sensorleak_dagster.dataset.recipes import Recipe
from sensorleak_dagster.dataset.sides import sides_of
from sensorleak_dagster.dataset.text_columns import is_text
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.engines import Frame
from sensorleak_dagster.inputs.opening import open_table
from sensorleak_dagster.inputs.tables import ROW, MemoryTable, Table, with_constants
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.stats.arrays import codes
from sensorleak_dagster.wording import count, listing, quote

_FEW_LABELS = 12


class Splits(Columns):
    """Normalized columns, and the pairs of sides to compare. `(PARTITION, ROW)` names a row."""

    partition = PARTITION
    # The tables of a mapping that `order` leaves out, if they are like the splits.
    _left_out_tables: list[Table] = []  # noqa: RUF012
    # A copy in memory, once `nearest_copy` has fetched one.
    local: "Splits | None" = None

    def __init__(self, data: object, policy: Policy, cv: Any = None) -> None:
        self.given = data, policy
        if (sides := sides_of(data, policy)) is not None:
            self.layout = self._from_mapping(sides, policy, cv)
        else:
            super().__init__({"the table": open_table(data, policy)}, policy)
            self.layout = self._from_column() if cv is None else self._from_cv(cv, data)
        self.pairs: Sequence[Pair] = self.layout.pairs
        self.rows = sum(self.layout.sizes)
        self.partitions = len(self.layout.sizes)
        self.heldout_partitions = sorted({partition for pair in self.pairs for partition in pair.heldout})
        self.heldout_rows = sum(self.layout.sizes[partition] for partition in self.heldout_partitions)
        if not self.features and not self.roles:
            raise LeakageInputError("No check can run: the table has no features, and the policy names no column.")

    @property
    def heldout_name(self) -> str:
        """The word for the held-out side in a sentence."""
        return "test" if len(self.pairs) == 1 and self.pairs[0].name.casefold() == "test" else "held-out"

    @property
    def train_name(self) -> str:
        """The words for the train side in a sentence."""
        return "train" if self.layout.folds or len(self.pairs) == 1 else "an earlier split"

    @property
    def train_row(self) -> str:
        """The words for one row of the train side."""
        return "a train row" if self.train_name == "train" else "a row of an earlier split"

    @property
    def notes(self) -> list[str]:
        """Sentences about what no check will see."""
        notes = []
        if rows := self.layout.left_out_rows:
            notes.append(f"Left out for being in none of the splits: {count(rows, 'row')}.")
        if self.unshared and not self.policy.features:
            notes.append(f"Left out for not being in every split: {listing(self.unshared)}.")
        return [*notes, *(recipe.note for recipe in self._recipes.values() if recipe.note)]

    def frame(self, *columns: str) -> Frame:
        """`PARTITION` and the named columns, for the rows of all splits."""
        frame = super().frame(PARTITION, *columns)
        return frame.filter(nw.col(PARTITION) >= 0) if self.layout.left_out_rows else frame

    def frame_with_left_out(self, *columns: str) -> Frame:
        """`frame`, and the rows that are in none of the splits, whose `PARTITION` is -1."""
        frame = super().frame(PARTITION, *columns)
        if not self._left_out_tables or not {*columns} <= {ROW, *self._left_out_tables[0].columns}:
            return frame
        rest = copy(self)
        rest.tables, rest._normalized = self._left_out_tables, {}
        rest._recipes = {PARTITION: Recipe(None, lambda *_: nw.lit(-1, nw.Int32))}
        typed = [nw.col(name).cast(dtype) for name, dtype in frame.collect_schema().items()]
        return nw.concat([frame, Columns.frame(rest, PARTITION, *columns).select(typed)])

    @property
    def row_number(self) -> nw.Expr:
        """`(PARTITION, ROW)` as one number: `ROW` times `partitions`, plus `PARTITION`."""
        return nw.col(ROW) * self.partitions + nw.col(PARTITION)

    @property
    def table_order(self) -> list[str]:
        """The columns that sort rows as they came in."""
        return [ROW] if len(self.tables) == 1 else [PARTITION, ROW]

    def labelled(self, rows: pl.DataFrame, pair: Pair, train_partition: str | None = None) -> pl.DataFrame:
        """Put `train_split` and `test_split` first, the former from the column `train_partition` if there is one."""
        labels = self.layout.labels
        if train_partition is None:
            train = pl.lit(", ".join(dict.fromkeys(labels[partition] for partition in pair.train)))
        else:
            train = pl.lit(pl.Series(labels)).gather(pl.col(train_partition))
        others = [column for column in rows.columns if column != train_partition]
        named = rows.with_columns(train_split=train, test_split=pl.lit(pair.name))
        return named.select("train_split", "test_split", *others)

    def _from_mapping(self, data: Mapping[Any, object], policy: Policy, cv: Any) -> Layout:
        if cv is not None or policy.fold:
            raise LeakageInputError(
                "Folds need one table, not a mapping of splits. Drop `cv` and `fold`, or concatenate."
            )
        tables = {label: open_table(table, policy) for label, table in data.items()}
        if policy.split in policy.role_columns:
            # As a part of an id that restarts on each side.
            tables = {label: with_constants(table, {policy.split: str(label)}) for label, table in tables.items()}
        layout, partitions = arrange({label: table.rows for label, table in tables.items()}, policy, "the mapping")
        if len(set(partitions.values())) < len(partitions):
            raise LeakageInputError(
                f"Two of {listing(partitions)} name the same split. List them, earliest first, in `order`."
            )
        kept = {f"the split {quote(label)}": tables[label] for label in sorted(partitions, key=partitions.__getitem__)}
        super().__init__(kept, policy)
        self._recipes[PARTITION] = Recipe(None, lambda table, _: nw.lit(self.tables.index(table), nw.Int32))
        others = [table for label, table in tables.items() if label not in partitions and table.rows]
        self._left_out_tables = [table for table in others if _is_like(table, self.tables[0])]
        return layout

    def _from_column(self) -> Layout:
        table, policy = self.tables[0], self.policy
        column = policy.fold or policy.split
        require_column(table, column, "fold" if policy.fold else "split", "the table")
        where = f"the column {quote(column)}"
        if isinstance(table, MemoryTable) and (masks := _masks_of_few_labels(table.series(column))):
            layout, partitions = arrange({label: int(mask.sum()) for label, mask in masks.items()}, policy, where)
            self._normalized[PARTITION] = _partitions_from_masks(masks, partitions)
            return layout
        text = is_text(table.dtype(column))
        label = nw.col("label").cast(nw.String) if text else nw.col("label")
        counts = self.collect(table.select({"label": column}).select(label).group_by("label").agg(nw.len()))
        layout, partitions = arrange(dict(counts.iter_rows()), policy, where)

        def convert(_: Table, labels: nw.Expr) -> nw.Expr:
            return (labels.cast(nw.String) if text else labels).replace_strict(
                partitions, default=-1, return_dtype=nw.Int32
            )

        self._recipes[PARTITION] = Recipe(column, convert)
        return layout

    def _from_cv(self, cv: Any, data: object) -> Layout:
        if self.policy.fold:
            raise LeakageInputError("The folds are given twice. Drop `cv`, or the policy's `fold`.")
        if not self.in_memory:
            raise LeakageInputError(
                "`cv` needs a table in memory. Store each row's fold, and name that column in `fold`."
            )
        if not hasattr(cv, "split") and (not hasattr(cv, "__iter__") or isinstance(cv, str)):
            raise LeakageInputError("`cv` must be a scikit-learn splitter, or a list of (train, test) index pairs.")
        layout, partitions = arrange_indices(
            self._folds_of(cv, data) if hasattr(cv, "split") else cv, self.tables[0].rows
        )
        self._normalized[PARTITION] = pl.Series(PARTITION, partitions)
        return layout

    def _folds_of(self, splitter: Any, data: object) -> Any:
        """Call a scikit-learn splitter with the policy's target as `y` and its first entity as `groups`."""
        import warnings

        policy, every_row = self.policy, super().frame
        labels = self.collect(every_row(policy.targets[0])).to_series().to_numpy() if policy.target else None
        groups = None
        if key := next(iter(policy.group_keys), ()):
            groups = codes(*self.collect(every_row(*self.ids(*key))))
        # Splitters of other libraries need only the length, which a path or a lazy frame does not have.
        table = data if hasattr(splitter, "policy") or hasattr(data, "shape") else np.empty((self.tables[0].rows, 0))
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The groups parameter is ignored")
                yield from splitter.split(table, labels, groups)
        except (ValueError, TypeError) as error:
            raise LeakageInputError(
                f"`cv` could not split the table: {error} It gets `target` as y and `entity` as groups; "
                "name those in the policy, or pass a list of index pairs."
            ) from error


def _is_like(table: Table, model: Table) -> bool:
    return table.engine.name == model.engine.name and all(
        column in table.columns and table.dtype(column).is_numeric() == model.dtype(column).is_numeric()
        for column in model.columns
    )


def _masks_of_few_labels(labels: pl.Series) -> dict[Any, pl.Series] | None:
    """Comparing with each of a few labels is ten times as fast as hashing every row."""
    sampled = labels.gather_every(len(labels) // 256 + 1).unique()
    if labels.has_nulls() or len(sampled) > _FEW_LABELS or labels.dtype.is_nested():
        return None
    masks = {label: labels == label for label in sampled}
    return masks if sum(mask.sum() for mask in masks.values()) == len(labels) else None


def _partitions_from_masks(masks: dict[Any, pl.Series], partitions: dict[Any, int]) -> pl.Series:
    parts = [
        mask.to_numpy().view(np.int8) * partitions.get(label, -1)
        for label, mask in masks.items()
        if partitions.get(label) != 0
    ]
    return pl.Series(PARTITION, sum(parts[1:], parts[0]), pl.Int32)
