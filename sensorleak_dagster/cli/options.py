"""The policy's fields as flags."""

import json
import shlex
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from sensorleak_dagster.policy import Goal, Policy

Command = TypeVar("Command", bound=Callable[..., None])
STANDARD_OUTPUT = Path("-")


def flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def _items(texts: tuple[str, ...]) -> list[str]:
    return [item.strip() for text in texts for item in text.split(",")]


def _repeatable(metavar: str, parse: Callable[[list[str]], Any] = list) -> dict[str, Any]:
    """A flag that takes a list with commas, and may be given again."""

    def callback(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> Any:
        try:
            return parse(_items(texts)) if texts else None
        except ValueError as error:
            raise click.BadParameter(f"write it as {metavar}") from error

    return {"multiple": True, "metavar": metavar, "callback": callback}


def _mapping(metavar: str, convert: Callable[[str], Any] = str) -> dict[str, Any]:
    return _repeatable(metavar, lambda items: {key: convert(value) for key, value in (i.split("=", 1) for i in items)})


def _entries(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> Any:
    try:
        return list(map(json.loads, texts)) or None
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}") from error


NAMES = _repeatable("NAME,...")
_COLUMN = {"metavar": "COLUMN"}
_COLUMNS = _repeatable("COLUMN,...")
_KEYS = _repeatable("COLUMN,...", lambda keys: [key.split("+") for key in keys])
_ENTRIES = {"multiple": True, "metavar": "JSON", "callback": _entries}
_FLAGS: dict[str, tuple[dict[str, Any], str]] = {
    "split": (_COLUMN, "The split labels. By default, the column named split."),
    "order": (_repeatable("LABEL,..."), "Split labels, earliest first, if not train, validation and test."),
    "fold": (_COLUMN, "Cross-validation folds, in place of a split column."),
    "time": (_COLUMN, "Timestamps, dates or numbers."),
    "time_format": ({"metavar": "FORMAT"}, "How dates are written, as in %d/%m/%Y."),
    "time_scope": ({"metavar": "SCOPE"}, "Compare times over all rows (global, the default) or per_entity."),
    "gap": ({"metavar": "TIME"}, "The least time between splits, as in 90min."),
    "horizon": ({"metavar": "TIME"}, "How far ahead a label looks."),
    "entity": (_KEYS, "What must not cross the split: subject, device. site+unit is one key."),
    "stream": (_COLUMNS, "What identifies one recording. By default, the entity."),
    "lat": (_COLUMN, "Latitude in degrees."),
    "lon": (_COLUMN, "Longitude in degrees."),
    "radius_km": ({"type": float, "metavar": "KM"}, "How near is too near. By default, 1."),
    "window_start": (_COLUMN, "The start of the span that a row was computed from."),
    "window_end": (_COLUMN, "The end of that span, which is not part of it."),
    "target": (_COLUMNS, "The label, or several."),
    "batch": (_COLUMN, "The plate, day or site of measurement."),
    "file": (_COLUMN, "The path of each row's recording."),
    "features": (_COLUMNS, "The model's inputs. By default, all columns with no other role."),
    "ignore": (_COLUMNS, "Columns to leave alone."),
    "known_at": (_mapping("FEATURE=COLUMN"), "When a feature became known: a column, or after_target."),
    "row_id": (_COLUMNS, "What identifies a row. By default, entity and time."),
    "generalize_to": (_repeatable("GOAL,..."), f"Any of {', '.join(get_args(Goal))}."),
    "max_scorings": ({"type": int, "metavar": "N"}, "How often one held-out set may be scored."),
    "severities": (_mapping("CHECK=LEVEL"), "Make a check's leak a warn or an error."),
    "tolerances": (_mapping("CHECK=SHARE", float), "The share of held-out rows that a check may find."),
    "accepted": (_ENTRIES, "A known finding to accept, as a failure prints it. May be given again."),
    "on_missing": ({"metavar": "ACTION"}, "Leave rows with a null role unchecked (the default), or skip them."),
}
FIELDS_WITH_FLAGS = {*_FLAGS, "checks", "test_size", "val_size", "stable", "seed"}
ROLES = {name for name, (settings, _) in _FLAGS.items() if settings["metavar"].startswith("COLUMN")} - {"ignore"}


def policy_options(command: Command) -> Command:
    """Add `--policy`, and one flag for each field of a policy."""
    for field in reversed(fields(Policy)):
        settings, meaning = _FLAGS[field.name]
        command = click.option(flag(field.name), help=meaning, **settings)(command)
    return click.option("--policy", metavar="FILE.yaml", help="A policy in YAML or JSON. Flags override it.")(command)


def as_flags(policy: Policy) -> str:
    """The policy as it would be typed in a shell."""

    def items(value: Any) -> list[str]:
        if isinstance(value, dict):
            return [f"{key}={item}" for key, item in value.items()]
        return [
            "+".join(each) if isinstance(each, list) else str(each)
            for each in (value if isinstance(value, list) else [value])
        ]

    given = policy.to_dict()
    words = [word for entry in given.pop("accepted", ()) for word in (flag("accepted"), json.dumps(entry))]
    return shlex.join(
        [*(word for name, value in given.items() for word in (flag(name), ",".join(items(value)))), *words]
    )


def policy_from(flags: dict[str, Any]) -> Policy:
    given = {name: value for name, value in flags.items() if value is not None}
    return Policy.from_file(given.pop("policy"), **given) if "policy" in given else Policy(**given)
