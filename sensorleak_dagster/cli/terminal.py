"""What the command prints. Users' text goes in as `Text`, which is never read as markup."""

import re
from collections.abc import Mapping
from contextlib import suppress

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.cli.options import flag
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.render.markdown import sentence_parts
from sensorleak_dagster.render.text import status_label, verdict_line, worst_first
from sensorleak_dagster.report import Report
from sensorleak_dagster.wording import quote

EXAMPLE_ROWS = 3
_WIDEST = 120
_COLOURS = {"error": "red", "warn": "yellow", "allowed": "blue", "clean": "green"}
# Fields that a column could not be mistaken for, as the core's sentences name them.
_SETTINGS = ("time_format", "time_scope", "radius_km", "generalize_to", "on_missing", "known_at", "ignore")
_SETTING = re.compile(rf'({"|".join(_SETTINGS)}|test_size|val_size)(?:="?(\w+)"?)?')
_SPLIT_FOR_GOAL = re.compile(r'`make_split\(data, policy\)` with the goal "(\w+)"')
_PAIRED_ROLES = {"lat": "lon", "window_start": "window_end"}


def say(part: RenderableType, *, stderr: bool = False, wrap: bool = True) -> None:
    """Lines are wrapped for a terminal, and left whole for a pipe or a log, where they are searched."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    console.width = min(console.width, _WIDEST) if console.is_terminal else 10_000
    # Once the reader has left, as `head` does, Rich discards the output and exits with 1, which here means a leak.
    with suppress(SystemExit):
        console.print(part, soft_wrap=not wrap)


def progress() -> Progress:
    """One line on standard error that says what is being done, if a person is watching."""
    console = Console(stderr=True)
    columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def sentence(words: str) -> Text:
    """A sentence of the core, with Python's names for things turned into the command line's."""
    text = Text()
    for part, quoted in sentence_parts(_SPLIT_FOR_GOAL.sub(r"`sensorleak split --generalize-to \1`", words)):
        text.append(*((f"`{_as_typed_here(part)}`", "cyan") if quoted else (part, "")))
    return text


def show_error(message: str) -> None:
    say(Text.assemble(("Error: ", "bold red"), sentence(message)), stderr=True)


def show_report(report: Report, likely: Mapping[str, list[str]]) -> None:
    """`likely` maps each missing role to the columns that might fill it."""
    findings = worst_first(report.findings)
    # What failed comes last, where it stays on the screen.
    for finding in findings:
        if finding.passed:
            _show_finding(finding)
    for note in report.notes:
        say(Text("\n") + sentence(note))
    if report.not_run:
        say(Text("\nNot run", "bold"))
        say(Padding(_not_run_table(report.not_run, likely), (0, 2), expand=False))
    for finding in findings:
        if not finding.passed:
            _show_finding(finding)
    say(Text(f"\n{verdict_line(findings, report.not_run)}", f"bold {_colour(findings[0])}"))


def show_checks() -> None:
    for check in CHECKS:
        needs = f", needs {' and '.join(map(flag, check.needs))}" if check.needs else ""
        say(Text.assemble((check.name, "bold"), f" ({check.kind}{needs})"))
        say(Padding(sentence(f"Checks that {check.claim}."), (0, 2), expand=False))
    say("\nA proof is a leak under any goal. A goal check is a leak unless --generalize-to names only other goals.")
    say("A sign is statistical evidence, for a person to judge.")


def _colour(finding: Finding) -> str:
    return _COLOURS[finding.status if finding.passed else finding.severity]


def _as_typed_here(name: str) -> str:
    if setting := _SETTING.fullmatch(name):
        return " ".join(filter(None, [flag(setting[1]), setting[2]]))
    return "sensorleak split" if name.startswith("make_split(") else name


def _show_finding(finding: Finding) -> None:
    say(Text.assemble("\n", (finding.check, "bold"), "  ", (status_label(finding), f"bold {_colour(finding)}")))
    parts: list[Text | Table] = [sentence(finding.summary)]
    if not finding.passed:
        parts += [_examples(finding)] if finding.evidence else []
        parts.append(Text.assemble(("Remedy: ", "bold"), sentence(finding.remedy)))
    for part in parts:
        say(Padding(part, (0, 0, 0, 4 if isinstance(part, Table) else 2), expand=False))


def _examples(finding: Finding) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim", row_styles=["dim"])
    for name in finding.evidence[0]:
        table.add_column(_literal(name), overflow="fold")
    for row in finding.evidence[:EXAMPLE_ROWS]:
        table.add_row(*map(_literal, row.values()))
    return table


def _literal(value: object) -> Text:
    return Text(f"{value:.10g}" if isinstance(value, float) else "" if value is None else quote(value)[1:-1])


def _not_run_table(not_run: Mapping[str, str], likely: Mapping[str, list[str]]) -> Table:
    table = Table.grid(padding=(0, 2))
    for check, role in not_run.items():
        roles = [role, _PAIRED_ROLES[role]] if role in _PAIRED_ROLES else [role]
        # A model cannot be given here, and a check that is named brings its own.
        advice = f"needs --checks {check}" if role == "model" else f"needs {' and '.join(map(flag, roles))}"
        if columns := [column for each in roles for column in likely.get(each, [])]:
            advice += f": perhaps {', '.join(map(quote, columns))}"
        table.add_row(check, sentence(advice))
    return table
