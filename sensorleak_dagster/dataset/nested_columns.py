"""Structs as one column for each field, and the limit on lists of uneven length."""

from collections.abc import Collection, Sequence

import narwhals as nw
import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.nested import refuse_deep
from sensorleak_dagster.inputs.tables import LazyTable, MemoryTable, Table
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import original, quote

# Checks pad lists to the longest. One is refused only if it passes all three of these limits.
LONG_LIST, MOST_TIMES_THE_MEDIAN, MOST_PADDED_VALUES = 10_000, 100, 50_000_000


def flattened(table: Table, policy: Policy) -> Table:
    """The table with columns such as `imu.x` in place of each struct that has no role and is not ignored."""
    kept = {*policy.role_columns, *(policy.ignore or ()), *(policy.known_at or ())}
    paths = {name: _leaves(table, name) for name in table.structs if name not in kept}
    if not paths:
        return table
    columns = {".".join(path): path for name in table.columns for path in paths.get(name) or [(name,)]}
    if len(columns) < sum(len(paths.get(name) or [name]) for name in table.columns):
        raise LeakageInputError("A struct's field, named as in `imu.x`, has the name of another column. Rename one.")

    def column(path: Sequence[str]) -> nw.Expr:
        return column(path[:-1]).struct.field(path[-1]) if len(path) > 1 else nw.col(path[0])

    def read(name: str) -> pl.Series:
        return table.engine.collect(
            table.select({columns[name][0]: columns[name][0]}).select(column(columns[name]))
        ).to_series()

    if isinstance(table, MemoryTable):
        flat: Table = MemoryTable(list(columns), table.rows, read, table.index_columns)
        flat.labels, flat.parts = table.labels, table.parts
    else:
        rows = table.select({name: name for name in table.columns})
        flat = LazyTable(
            rows.select(**{name: column(path) for name, path in columns.items()}).to_native(), table.engine
        )
    return flat


def with_fields_as_features(policy: Policy, tables: Sequence[Table]) -> Policy:
    """A struct or a matrix that the policy names as a feature stands for its parts."""
    columns: Collection[str] = dict.fromkeys(tables[0].columns)
    if all(name in columns for name in policy.features or ()):
        return policy
    fields = [
        [name]
        if name in columns
        else [each for each in columns if original(each).startswith((f"{original(name)}.", f"{name}["))] or [name]
        for name in policy.features or ()
    ]
    return policy.replace(features=[name for names in fields for name in names])


def _leaves(table: Table, name: str) -> list[tuple[str, ...]]:
    def below(path: tuple[str, ...], dtype: object) -> list[tuple[str, ...]]:
        if not isinstance(dtype, nw.Struct):
            return [path]
        refuse_deep(len(path), name)
        return [leaf for field in dtype.fields for leaf in below((*path, field.name), field.dtype)]

    return below((name,), table.dtype(name))


def refuse_lopsided(tables: Sequence[Table], source: str) -> None:
    """One very long list among short ones would make every row as large as itself."""
    frames = [table.select({"cell": source}) for table in tables if table.dtype(source) == nw.List]
    length, levels = nw.col("cell").list.len().cast(nw.Int64), 0
    while frames:
        refuse_deep(levels := levels + 1, source)
        lengths = [frame.select(length).filter(nw.col("cell") > 0) for frame in frames]
        figures = nw.concat(lengths).select(
            longest=nw.col("cell").max(), median=nw.col("cell").median(), lists=nw.len()
        )
        longest, median, lists = tables[0].engine.collect(figures).row(0)
        if lists and longest > max(LONG_LIST, MOST_TIMES_THE_MEDIAN * median, MOST_PADDED_VALUES / lists):
            raise LeakageInputError(
                f"A list in {quote(source)} holds {longest:,} values, and the median one {median:,.0f}. "
                "Cut it into windows, or list the column in `ignore`.",
                field="ignore",
            )
        frames = [frame.explode("cell") for frame in frames if frame.collect_schema()["cell"].inner == nw.List]  # type: ignore[attr-defined]
