"""DuckDB and Spark: the data stays in the engine, and only reduced results come back."""

from abc import abstractmethod
from typing import Any

import narwhals as nw
import polars as pl

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.inputs.engines import Engine, Frame
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import SAFE_DOT


class RemoteEngine(Engine):
    most_distinct_texts = 5_000_000

    @abstractmethod
    def _to_arrow(self, native: Any) -> Any: ...

    def collect(self, frame: Frame) -> pl.DataFrame:
        return pl.DataFrame(self._to_arrow(frame.to_native()))

    def slices(self, frame: Frame, column: str, values: int) -> list[Frame]:
        # These engines spill to disk by themselves.
        return [frame]

    def values(self, frame: Frame) -> pl.LazyFrame:
        distinct = self.collect(frame.unique().head(self.most_distinct_texts + 1))
        if distinct.height > self.most_distinct_texts:
            raise LeakageInputError(
                f"A column holds more than {self.most_distinct_texts:,} different times or numbers as text. "
                f"Cast it to a timestamp or a number in {self.name}."
            )
        return distinct.lazy()

    def rewrite(self, frame: Frame, column: str, expression: pl.Expr) -> Frame:
        # Through a lookup table, so that one parser decides what a text means on every engine.
        lookup = self.values(frame.select(column)).with_columns(rewritten=expression).collect()
        joined = frame.join(self.upload(lookup.rename({"rewritten": f"{column}_new"})), on=column, how="left")
        return joined.drop(column).rename({f"{column}_new": column})


class DuckDBEngine(RemoteEngine):
    name = "DuckDB"

    def __init__(self, relation: Any) -> None:
        self._relation = relation

    def require_joinable(self, other: Any) -> None:
        from duckdb import Error

        try:
            self._relation.select("1").union(other._relation.select("1"))
        except Error as error:
            raise LeakageInputError(
                "The splits come from different DuckDB connections. Use one connection, or Ibis tables."
            ) from error

    def numbered(self, native: Any, name: str) -> Any:
        return native.project(f"*, row_number() OVER () - 1 AS {name}")

    def ticks(self, frame: Frame, column: str, unit: Any) -> Frame:
        return nw.from_native(frame.to_native().project(f"* REPLACE (epoch_{unit}({column}) AS {column})"))

    def upload(self, rows: pl.DataFrame) -> Frame:
        # A relation does not give its connection, and joins only with relations of that connection.
        from duckdb import ConstantExpression, FunctionExpression, from_arrow, list_type

        types = from_arrow(rows.head(0).to_arrow()).types
        columns = [
            FunctionExpression("unnest", ConstantExpression(column.to_list()).cast(list_type(dtype))).alias(column.name)
            for column, dtype in zip(rows, types, strict=True)
        ]
        return nw.from_native(self._relation.limit(1).select(*columns))

    def keep(self, frame: Frame) -> Frame:
        return nw.from_native(frame.to_native().materialize())

    def _to_arrow(self, native: Any) -> Any:
        # Polars has no type for DuckDB's intervals of months, days and nanoseconds.
        spans = [name for name, dtype in zip(native.columns, native.types, strict=True) if dtype == "INTERVAL"]
        for quoted in ('"' + name.replace('"', '""') + '"' for name in spans):
            native = native.project(f"* REPLACE (epoch_us({quoted}) AS {quoted})")
        table = native.to_arrow_table()
        return pl.DataFrame(table).cast(dict.fromkeys(spans, pl.Duration("us"))) if spans else table


class SparkEngine(RemoteEngine):
    name = "Spark"

    def __init__(self, frame: Any) -> None:
        self._session = frame.sparkSession

    def adapt_policy(self, policy: Policy) -> Policy:
        return policy.with_columns_renamed(_without_dots)

    def adapt_table(self, native: Any) -> Any:
        return native.toDF(*map(_without_dots, native.columns))

    def numbered(self, native: Any, name: str) -> Any:
        from pyspark.sql import functions

        # Spark's own id has the partition in its upper 31 bits and the position within it in the lower 33.
        sizes = dict(native.groupBy(functions.spark_partition_id()).count().collect())
        starts = pl.Series([0, *(sizes.get(each, 0) for each in range(max(sizes, default=0)))]).cum_sum()
        start = functions.lit(starts.to_list())[functions.spark_partition_id()]
        return native.withColumn(name, start + functions.monotonically_increasing_id() % 2**33)

    def ticks(self, frame: Frame, column: str, unit: Any) -> Frame:
        from pyspark.sql import functions

        dtype = frame.collect_schema()[column]
        if getattr(dtype, "time_zone", None):
            micros = f"unix_micros({column})"
        else:
            # By subtraction, since a cast would bring in the session's time zone and its daylight saving.
            since = f"CAST({column} AS TIMESTAMP_NTZ) - TIMESTAMP_NTZ '1970-01-01 00:00:00'"
            micros = (
                f"CAST(CAST({column if dtype == nw.Duration else f'({since})'} AS DECIMAL(25, 6)) * 1000000 AS BIGINT)"
            )
        return nw.from_native(frame.to_native().withColumn(column, functions.expr(micros)))

    def upload(self, rows: pl.DataFrame) -> Frame:
        signed = rows.cast({pl.UInt32: pl.Int64}).to_arrow(compat_level=pl.CompatLevel.oldest())
        return nw.from_native(self._session.createDataFrame(signed))

    def keep(self, frame: Frame) -> Frame:
        # Unlike a cache, a checkpoint is freed when the last reference to it goes.
        return nw.from_native(frame.to_native().localCheckpoint(eager=False))

    def _to_arrow(self, native: Any) -> Any:
        return native.toArrow()


def _without_dots(name: str) -> str:
    return name.replace(".", SAFE_DOT)
