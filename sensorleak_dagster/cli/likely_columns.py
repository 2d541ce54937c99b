"""Columns whose names suggest a role. They are offered, never used."""

import re

import narwhals as nw

from sensorleak_dagster.dataset.splits import Splits

MOST_SUGGESTIONS = 3
_WORDS = {
    "time": "time|timestamp|datetime|date|ts|epoch|cycle",
    "entity": "id|subject|patient|participant|user|sensor|device|machine|engine|unit|station|serial",
    "lat": "lat|latitude",
    "lon": "lon|lng|long|longitude",
    "window_start": "start|begin",
    "window_end": "end|stop",
    "target": "target|label|class|outcome|activity|rul|fault|failure|^y$",
    "batch": "batch|plate|lot|site|session",
}


def likely_columns(splits: Splits) -> dict[str, list[str]]:
    """For each role, the features that might have it."""
    table = splits.tables[0]

    def fits(role: str, column: str) -> bool:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", column).strip().lower()
        named = re.search(rf"\b({_WORDS[role]})\b", words) is not None
        if role in ("entity", "batch"):
            # `sensor_3` holds readings, and `sensor` holds ids.
            return named and not words[-1].isdigit() and not table.dtype(column).is_float()
        return named or (role == "time" and table.dtype(column) in (nw.Date, nw.Datetime))

    return {role: [column for column in splits.features if fits(role, column)][:MOST_SUGGESTIONS] for role in _WORDS}
