"""Which column is what, and what the model must generalize to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import date, timedelta
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Self, get_args

from sensorleak_dagster.errors import LeakageInputError, suggest
from sensorleak_dagster.policy_values import (
    ReadOnlyDict,
    as_duration,
    as_names,
    as_number,
    as_tuple,
    plain_value,
    require_choice,
)
from sensorleak_dagster.wording import quote

Goal = Literal["future", "new_entities", "new_locations", "new_batches"]
Severity = Literal["warn", "error"]
Duration = str | timedelta | float
Columns = str | Sequence[str]

AFTER_TARGET = "after_target"
GOAL_ROLES: dict[str, str] = {
    "future": "time",
    "new_entities": "entity",
    "new_locations": "lat",
    "new_batches": "batch",
}
# Policy files hold these names, so none may change.
CHECK_NAMES = (
    *("temporal_order", "entity_overlap", "spatial_proximity", "window_overlap", "late_features", "batch_confounding"),
    *("duplicate_rows", "shared_samples", "near_duplicates", "shuffled_stream", "hidden_groups"),
    *("target_leakage", "pooled_preprocessing", "future_features"),
    *("score_gap", "permutation_test", "check_fitted", "check_causality", "check_search", "pipeline_replay"),
    *("rewritten_history", "split_churn", "holdout_reuse"),
)
# The findings of these checks are about columns. Those of the others are about rows.
COLUMN_CHECKS = (
    *("target_leakage", "pooled_preprocessing", "future_features", "late_features"),
    *("check_fitted", "check_causality", "pipeline_replay", "rewritten_history"),
)
_SINGLE_COLUMNS = ("time", "lat", "lon", "window_start", "window_end", "batch", "file")
_COLUMN_LISTS = ("stream", "features", "ignore", "row_id")


@dataclass(frozen=True, kw_only=True, repr=False)
class Policy:
    """The roles of the columns and the goal of the split. docs/policy.md describes each field."""

    split: str = "split"
    order: Sequence[str | int] | None = None
    fold: str | None = None
    time: str | None = None
    time_format: str | None = None
    time_scope: Literal["global", "per_entity"] = "global"
    gap: Duration = 0
    horizon: Duration = 0
    entity: str | Sequence[Columns] | None = None
    stream: Columns | None = None
    lat: str | None = None
    lon: str | None = None
    radius_km: float = 1.0
    window_start: str | None = None
    window_end: str | None = None
    target: Columns | None = None
    batch: str | None = None
    file: str | None = None
    features: Columns | None = None
    ignore: Columns | None = None
    known_at: Mapping[str, str] | None = None
    row_id: Columns | None = None
    generalize_to: Goal | Sequence[Goal] | None = None
    max_scorings: int = 3
    severities: Mapping[str, Severity] | None = None
    tolerances: Mapping[str, float] | None = None
    accepted: Sequence[Mapping[str, Any]] | None = None
    on_missing: Literal["unchecked", "skip"] = "unchecked"

    def __new__(cls, **given: Any) -> Self:
        known = [field.name for field in fields(cls)]
        for name in given:
            if name not in known:
                raise LeakageInputError(f"A policy has no field {quote(name)}. {suggest(name, known)}", name)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, value in self._normal_forms().items():
            object.__setattr__(self, name, value)
        self._validate_values()
        self._validate_roles()
        self._validate_overrides()

    def __repr__(self) -> str:
        given = {name: f"{name}={value!r}" for name, value in self.to_dict().items()}
        if not self.reasons:
            return f"Policy({', '.join(given.values())})"
        lines = (f"    {text},  # {self.reasons.get(name, 'given')}\n" for name, text in given.items())
        return f"Policy(\n{''.join(lines)})"

    @classmethod
    def from_file(cls, path: str | Path, /, **changes: Any) -> Self:
        """Read a policy from YAML or JSON. `changes` take the place of its fields."""
        import yaml

        try:
            given = yaml.safe_load(Path(path).read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise LeakageInputError(f"Cannot read the policy file {quote(path)}: {error}") from error
        if not isinstance(given, dict):
            raise LeakageInputError(f"{quote(path)} must map policy fields to values, as in `time: timestamp`.")
        return cls(**{str(name): value for name, value in given.items()} | changes)

    @classmethod
    def suggest(cls, data: Any, /, **known: Any) -> "Policy":
        """A policy for `data`, with the likeliest column for each role that is not `known`. `reasons` says why."""
        # By name, since everything that reads data imports this module.
        return import_module("sensorleak_dagster.inferring").suggest_policy(data, cls(**known))

    @property
    def reasons(self) -> Mapping[str, str]:
        """For a suggested policy, each guessed field → the reason for it."""
        return vars(self).get("_reasons", {})

    def with_reasons(self, reasons: Mapping[str, str]) -> Self:
        explained = self.replace()
        object.__setattr__(explained, "_reasons", dict(reasons))
        return explained

    def to_dict(self) -> dict[str, Any]:
        """The fields that differ from their defaults, as plain JSON. `Policy(**that)` is equal."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            field.name: plain_value(values[field.name]) for field in fields(self) if values[field.name] != field.default
        }

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return type(self)(**{**self.to_dict(), **changes})

    def with_columns_renamed(self, rename: Callable[[str], str]) -> Self:
        """A copy that names each column by `rename`."""

        def renamed(value: Any) -> Any:
            if isinstance(value, dict):
                return {rename(key): rename(item) for key, item in value.items()}
            return rename(value) if isinstance(value, str) else [renamed(item) for item in value]

        naming = ("split", "fold", "entity", "target", "known_at", *_SINGLE_COLUMNS, *_COLUMN_LISTS)
        return self.replace(**{field: renamed(value) for field, value in self.to_dict().items() if field in naming})

    @property
    def goals(self) -> tuple[str, ...]:
        return as_tuple(self.generalize_to)

    @property
    def entity_keys(self) -> tuple[tuple[str, ...], ...]:
        """The keys that are checked one by one, each as its columns."""
        return tuple(as_tuple(key) for key in as_tuple(self.entity))

    @property
    def entity_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for key in self.entity_keys for column in key))

    @property
    def group_keys(self) -> tuple[tuple[str, ...], ...]:
        """The keys of rows that belong together: those of the entities, and then the batch."""
        return (*self.entity_keys, (self.batch,)) if self.batch else self.entity_keys

    @property
    def targets(self) -> tuple[str, ...]:
        return as_tuple(self.target)

    @property
    def stream_columns(self) -> tuple[str, ...]:
        return self.entity_columns if self.stream is None else as_tuple(self.stream)

    @property
    def role_columns(self) -> dict[str, str]:
        """Each column with a role other than split, fold or feature → that role."""
        roles = {column: role for role in ("row_id", "stream") for column in as_tuple(getattr(self, role))}
        roles |= {column: "known_at" for column in (self.known_at or {}).values() if column != AFTER_TARGET}
        roles |= dict.fromkeys(self.entity_columns, "entity") | dict.fromkeys(self.targets, "target")
        return roles | {getattr(self, role): role for role in reversed(_SINGLE_COLUMNS) if getattr(self, role)}

    def _normal_forms(self) -> dict[str, Any]:
        """One spelling of each field, so that equal policies compare and hash as equal."""
        forms: dict[str, Any] = {name: as_duration(name, getattr(self, name)) for name in ("gap", "horizon")}
        for name in (*_COLUMN_LISTS, "generalize_to"):
            if getattr(self, name) is not None:
                forms[name] = tuple(dict.fromkeys(as_names(name, getattr(self, name))))
        keys = [as_names("entity", key) for key in as_tuple(self.entity)]
        forms["entity"] = tuple(dict.fromkeys(key[0] if len(key) == 1 else key for key in keys if key)) or None
        targets = tuple(dict.fromkeys(as_names("target", self.target)))
        forms["target"] = targets[0] if len(targets) == 1 else targets or None
        forms["generalize_to"] = forms.get("generalize_to") or None
        if self.order is not None:
            forms["order"] = tuple(plain_value(as_tuple(self.order)))
        entries = [self.accepted] if isinstance(self.accepted, Mapping) else as_tuple(self.accepted)
        forms["accepted"] = tuple(map(_accepted_entry, entries)) or None
        for name in ("known_at", "severities", "tolerances"):
            mapping = getattr(self, name) or {}
            if not isinstance(mapping, Mapping):
                raise LeakageInputError(f"`{name}` must be a mapping, not {quote(mapping)}.", name)
            forms[name] = ReadOnlyDict(mapping) or None
        return forms

    def _validate_values(self) -> None:
        for name in ("split", "fold", "time_format", *_SINGLE_COLUMNS):
            value = getattr(self, name)
            if not (isinstance(value, str) and value) and (value is not None or name == "split"):
                raise LeakageInputError(f"`{name}` must be one piece of text, not {quote(repr(value))}.", name)
        as_names("known_at", [*(self.known_at or {}), *(self.known_at or {}).values()])
        require_choice("time_scope", self.time_scope, ("global", "per_entity"))
        require_choice("on_missing", self.on_missing, ("unchecked", "skip"))
        for goal in self.goals:
            require_choice("generalize_to", goal, get_args(Goal))
        as_number("radius_km", self.radius_km)
        if not isinstance(self.max_scorings, int) or self.max_scorings < 1:
            raise LeakageInputError(
                f"`max_scorings` must be a whole number from 1 up, not {quote(self.max_scorings)}.", "max_scorings"
            )
        if self.order is not None and not 2 <= len(self.order) == len(set(map(str, self.order))):
            raise LeakageInputError("`order` must list two or more different split labels, earliest first.", "order")
        if self.features is not None and not self.features:
            raise LeakageInputError("`features` is empty. Name the model's inputs, or leave the field out.", "features")

    def _validate_roles(self) -> None:
        needs = [("generalize_to", f"The goal `{goal}`", GOAL_ROLES[goal]) for goal in self.goals]
        for first, second in (("lat", "lon"), ("window_start", "window_end")):
            if getattr(self, first) and getattr(self, first) == getattr(self, second):
                raise LeakageInputError(f"`{first}` and `{second}` name the same column. Give each its own.", first)
            needs += [(one, f"`{one}`", two) for one, two in ((first, second), (second, first)) if getattr(self, one)]
        needs += [(name, f"`{name}`", "time") for name in ("gap", "horizon") if getattr(self, name)]
        if self.time_scope == "per_entity":
            needs.append(("time_scope", '`time_scope="per_entity"`', "time" if self.entity else "entity"))
        for field, subject, role in needs:
            if not getattr(self, role):
                raise LeakageInputError(f"{subject} needs `{role}`. Name that column in the policy.", field)

    def _validate_overrides(self) -> None:
        for name, severity in (self.severities or {}).items():
            require_choice("severities", name, CHECK_NAMES)
            require_choice("severities", severity, get_args(Severity))
        for name, share in (self.tolerances or {}).items():
            require_choice("tolerances", name, CHECK_NAMES)
            if as_number("tolerances", share) > 1:
                raise LeakageInputError(
                    f"`tolerances[{name}]` is a share from 0 to 1, not {share}. For 5%, give 0.05.", "tolerances"
                )


def require_policy(policy: object) -> Policy:
    if not isinstance(policy, Policy):
        sides = ' Give two sides together, as `{"train": train, "test": test}`.' * hasattr(policy, "shape")
        raise LeakageInputError(f"The policy must be a `Policy`, not {quote(type(policy).__name__)}.{sides}")
    return policy


def _accepted_entry(given: object) -> Mapping[str, Any]:
    example = '{"check": "target_leakage", "columns": ["fee"], "reason": "…"}'
    if not isinstance(given, Mapping):
        raise LeakageInputError(
            f"`accepted` lists entries such as {quote(example, 99)}, not {quote(given)}.", "accepted"
        )
    entry = {key: value for key, value in given.items() if value is not None}
    for key in entry:
        require_choice("accepted", key, ("check", "columns", "rows", "reason", "until"))
    require_choice("accepted", entry.get("check"), CHECK_NAMES)
    about = f"The entry for `{entry['check']}` in `accepted`"
    if not (isinstance(entry.get("reason"), str) and entry["reason"].strip()):
        raise LeakageInputError(f"{about} needs a `reason`.", "accepted")
    if "columns" in entry:
        entry["columns"] = as_names("accepted", entry["columns"])
    if "rows" in entry:
        entry["rows"] = as_number("accepted", entry["rows"])
    # Without a bound, it would hide every later finding of its check.
    if entry["check"] in COLUMN_CHECKS and not entry.get("columns"):
        raise LeakageInputError(f"{about} needs its `columns`.", "accepted")
    if entry["check"] not in COLUMN_CHECKS and "rows" not in entry:
        raise LeakageInputError(f"{about} needs `rows`, the largest count to accept.", "accepted")
    if entry.get("rows") == 0 and "until" not in entry:
        raise LeakageInputError(f"{about} counts no rows, so it needs `until`, its last day.", "accepted")
    if "until" in entry:
        try:
            entry["until"] = date.fromisoformat(str(entry["until"])[:10]).isoformat()
        except ValueError as error:
            raise LeakageInputError(f"{about} needs `until` as a date such as 2027-06-30.", "accepted") from error
    return ReadOnlyDict(entry)
