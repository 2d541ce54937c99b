"""A finding's example rows as people read them: under their own column names, with their own row ids."""

import narwhals as nw

from sensorleak_dagster.checks.base import Measurement
from sensorleak_dagster.dataset.layout import PARTITION
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.finding import EVIDENCE_ROWS, Cell, Extract, plain_cell
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.wording import original

# Where a check does not know how long its evidence is, listing it is the only way to count it.
_MOST_COUNTED = 100_000


def extract(seen: Measurement, splits: Splits, examples: list[dict[str, Cell]]) -> Extract:
    """`examples` are the first rows of the evidence."""
    total = f"{seen.detail_rows or len(examples):,}"
    if not seen.detail_rows and len(examples) == EVIDENCE_ROWS and seen.details:
        listed = seen.details(_MOST_COUNTED + 1).height
        total = f"{listed:,}" if listed <= _MOST_COUNTED else f"over {_MOST_COUNTED:,}"
    with splits.recording():
        ids = _row_ids(splits, examples)

    def readable(row: dict[str, Cell]) -> dict[str, Cell]:
        cells = {}
        for name, value in row.items():
            heading = seen.headings.get(name, name)
            if heading:
                cells[name if heading in row else original(heading)] = value
            if ids and name in ("train_row", "test_row"):
                split = row.get(name.replace("_row", "_split")) if len(splits.tables) > 1 else None
                cells[f"{name}_id"] = ids.get((split, value))
        return cells

    return Extract(list(map(readable, examples)), total)


def _row_ids(splits: Splits, examples: list[dict[str, Cell]]) -> dict[tuple[Cell, Cell], Cell]:
    """By split and position. The split is None where one table holds them all."""
    positions = [at for row in examples for name in ("train_row", "test_row") if isinstance(at := row.get(name), int)]
    columns = splits.policy.row_id or ()
    if not (positions and columns) or any(splits.tables[0].dtype(column).is_nested() for column in columns):
        return {}
    rows = splits.collect(splits.frame(ROW, *columns).filter(nw.col(ROW).is_in(positions)))
    return {
        (splits.layout.labels[partition] if len(splits.tables) > 1 else None, position): plain_cell(
            " / ".join(str(plain_cell(part)) for part in parts)
        )
        for partition, position, *parts in rows.select(PARTITION, ROW, *columns).iter_rows()
    }
