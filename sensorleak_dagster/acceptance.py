"""Whether the entries of `Policy.accepted` cover a leak."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from sensorleak_dagster.policy import Policy
from sensorleak_dagster.wording import count, listing, quote

_FOREVER = date.max.isoformat()


@dataclass(frozen=True)
class Acceptance:
    """`sentence` says why the leak is accepted, or how it goes beyond that. `until` is the last day that it holds."""

    holds: bool = False
    sentence: str | None = None
    until: str | None = None


def acceptance(policy: Policy, check: str, rows: int, places: Mapping[str, str]) -> Acceptance:
    """`places` maps each blamed column, part or channel to its whole column. An entry may name either."""

    def last_day(entry: Mapping[str, Any]) -> str:
        return entry.get("until", _FOREVER)

    if not (entries := [entry for entry in policy.accepted or () if entry["check"] == check]):
        return Acceptance()
    if not (current := [entry for entry in entries if last_day(entry) >= date.today().isoformat()]):
        return Acceptance(sentence=f"Its acceptance ended on {max(map(last_day, entries))}.")
    if not (fitting := [entry for entry in current if rows <= entry.get("rows", math.inf)]):
        most = max(entry["rows"] for entry in current)
        return Acceptance(sentence=f"That is more than the {count(most, 'row')} accepted.")
    covering = {
        place: [entry for entry in fitting if {place, column} & set(entry.get("columns", [column]))]
        for place, column in places.items()
    }
    if new := [place for place, entries in covering.items() if not entries]:
        return Acceptance(sentence=f"Not yet accepted: {listing(new)}.")
    groups = list(covering.values()) or [fitting]
    sentences = (
        f"Accepted{' until ' + entry['until'] if 'until' in entry else ''}: {quote(entry['reason'], 300)}."
        for entry in dict.fromkeys(entry for group in groups for entry in group)
    )
    until = min(max(map(last_day, group)) for group in groups)
    return Acceptance(True, " ".join(sentences), None if until == _FOREVER else until)
