"""A real data set with its roles and its honest split, as a manifest describes it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

Rng = np.random.Generator
Roles = dict[str, Any]
Case = tuple[pd.DataFrame, Roles]
Record = dict[str, Any]


class NotApplicable(Exception):
    """Nobody would build this pipeline on this data set."""


def need(condition: object) -> None:
    if not condition:
        raise NotApplicable


@dataclass(frozen=True)
class Data:
    """A data set with its honest split."""

    raw: pd.DataFrame  # as published
    table: pd.DataFrame  # sentinels made null, sorted by stream and time
    roles: Roles
    ordered: bool  # whether the rows follow each other within a stream
    numeric: list[str]  # the numeric features
    signals: list[str]  # up to three of them that get engineered

    @property
    def train(self) -> pd.Series:
        return self.table["split"] == "train"

    @property
    def streams(self) -> pd.Series:
        return self.table[self.roles["entity"]] if "entity" in self.roles else pd.Series(0, self.table.index)

    def along(self, column: str, step: Callable[[pd.Series], Any]) -> pd.Series:
        return self.table[column].groupby(self.streams).transform(step)

    def timed(self) -> "Data":
        """With the row number as the time where there is no other, as the documentation advises."""
        need(self.ordered)
        if "time" in self.roles:
            return self
        roles = self.roles | {"time": "row", "generalize_to": "future"}
        return replace(self, table=self.table.assign(row=np.arange(len(self.table))), roles=roles)

    def adding(self, columns: dict[str, Any]) -> Case:
        roles = self.roles
        if "features" in roles:
            roles = roles | {"features": list(dict.fromkeys([*roles["features"], *columns]))}
        return self.table.assign(**columns), roles

    def only(self, *names: str) -> Roles:
        return {name: self.roles[name] for name in names if name in self.roles}


def at_random(rows: int, rng: Rng) -> np.ndarray:
    return np.where(rng.permutation(rows) < 0.8 * rows, "train", "test")


def load(folder: Path, entry: Record, rng: Rng) -> Data:
    raw = pd.read_parquet(folder / f"{entry['name']}.parquet")
    roles = entry["roles"] | ({"generalize_to": entry["generalize_to"]} if entry["generalize_to"] else {})
    if entry["split"] == "time":
        held = raw[roles["time"]] > raw[roles["time"]].quantile(0.8)
    elif entry["split"] == "entity":
        groups = raw[roles.get("entity") or roles["batch"]]
        held = groups.isin(rng.permutation(list(groups.unique()))[: max(1, round(0.2 * groups.nunique()))])
    elif entry["split"] == "blocks":
        held = np.arange(len(raw)) >= 0.8 * len(raw)
    else:
        held = at_random(len(raw), rng) == "test"
    raw["split"] = np.where(held, "test", "train")
    table = raw if entry["sentinel"] is None else raw.replace(entry["sentinel"], np.nan)
    if entry["ordered"] and "time" in roles:
        table = table.sort_values([roles[r] for r in ("entity", "time") if r in roles], kind="stable")
    taken = [roles.get(r) for r in ("time", "entity", "batch", "target", "lat", "lon")] + roles.get("ignore", [])
    numeric = roles.get("features") or [c for c in table.select_dtypes("number") if c not in taken]
    numeric = [c for c in numeric if table[c].isna().mean() < 0.5]
    calendar = {"year", "month", "day", "hour", "NSM"}
    readings = [c for c in numeric if table[c].nunique() > 24 and c not in calendar]
    signals = [str(c) for c in rng.permutation(readings)[:3]]
    return Data(raw, table.reset_index(drop=True), roles, entry["ordered"], numeric, signals)
