"""What the command prints. Users' text goes in as `Text`, which is never read as markup."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.cli.options import FIELDS_WITH_FLAGS, ROLES, as_flags, flag
from sensorleak_dagster.dataset.guessing import PAIRED_ROLES, Guess
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import NOT_NEEDED, Cell, Cure, Finding
from sensorleak_dagster.render.markdown import sentence_parts
from sensorleak_dagster.render.text import (
    NOT_APPLICABLE,
    acceptance_line,
    cell_text,
    coverage_line,
    said_once,
    status_label,
    status_name,
    step_title,
    verdict_line,
)
from sensorleak_dagster.report import Report
from sensorleak_dagster.wording import quote

EXAMPLE_ROWS = 3
_WIDEST = 120
_COLOURS = {"error": "red", "warn": "yellow", "allowed": "blue", "clean": "green", NOT_APPLICABLE: "dim"}
# The other checks skip every feature, which needs no mention.
_READ_FEATURES = {check.name for check in CHECKS if check.reads_features}


def say(part: RenderableType, *, stderr: bool = False, wrap: bool = True) -> None:
    """Lines are wrapped for a terminal, and left whole for a pipe or a log, where they are searched."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    console.width = min(console.width, _WIDEST) if console.is_terminal else 10_000
    # When the pipe closes, as after `head`, Rich exits with status 1, which here would mean a leak.
    with suppress(SystemExit):
        console.print(part, soft_wrap=not wrap)


def progress() -> Progress:
    """One line on standard error that says what is being done, if a person is watching."""
    console = Console(stderr=True)
    columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def sentence(words: str, field: str | None = None) -> Text:
    """A sentence with its quoted names in colour. `field` is the setting that it is about, shown as its flag."""
    if field in FIELDS_WITH_FLAGS:
        # A column is often named after its role, as `time` is, and must not be shown as a flag.
        in_place = field not in ROLES and quote(field) in words
        words = words.replace(quote(field), quote(flag(field))) if in_place else f"{words} See {quote(flag(field))}."
    return Text.assemble(*((f"`{part}`", "cyan") if quoted else part for part, quoted in sentence_parts(words)))


def show_error(error: LeakageInputError) -> None:
    say(Text.assemble(("Error: ", "bold red"), sentence(str(error), error.field)), stderr=True)


def show_report(report: Report, likely: Sequence[Guess], files: Sequence[str]) -> None:
    """`likely` holds the columns that might fill a missing role, and `files` are those to split again."""
    findings, steps = said_once(report.findings), report.next_steps
    for number, step in enumerate(steps, 1):
        title = Text(f"\n{step_title(number, steps)}: ", f"bold {_COLOURS[step.severity]}")
        cure = step.findings[0].cure
        say(title + sentence(str(step), None if cure.resplit else cure.field))
        if step.policy is not None:
            sizes = "".join(f" --{name.replace('_', '-')} {size}" for name, size in step.sizes.items())
            command = f"sensorleak split {shlex.join(files)} -o split.parquet{sizes} {as_flags(step.policy)}"
            say(f"    {command}".rstrip(), wrap=False)
    for note in report.notes:
        say(Text("\n") + sentence(note))
    # What failed comes last, where it stays on the screen.
    for finding in findings:
        if finding.passed:
            _show_finding(finding)
    if report.not_run:
        say(Text("\nNot run", "bold"))
        say(Padding(_not_run_table(report.not_run, likely), (0, 2), expand=False))
    for finding in findings:
        if not finding.passed:
            _show_finding(finding)
    say(Text(f"\n{verdict_line(report.findings, report.not_run)}", f"bold {_colour(findings[0])}"))


def show_checks() -> None:
    for check in CHECKS:
        needs = f", needs {' and '.join(map(flag, check.needs))}" if check.needs else ""
        say(Text.assemble((check.name, "bold"), f" ({check.kind}{needs})"))
        say(Padding(sentence(f"Checks that {check.claim}."), (0, 2), expand=False))
    say("\nA proof is a leak under any goal. A goal check is a leak unless --generalize-to names only other goals.")
    say("A sign is statistical evidence, for a person to judge.")


def _colour(finding: Finding) -> str:
    return _COLOURS[status_name(finding) if finding.passed else finding.severity]


def _remedy(cure: Cure) -> Text:
    if not cure.resplit:
        return sentence(cure.advice, cure.field)
    goal = f" {flag('generalize_to')} {cure.goal}" if cure.goal else ""
    return sentence(f"{cure.advice}: `sensorleak split{goal}`.")


def _show_finding(finding: Finding) -> None:
    say(Text.assemble("\n", (finding.check, "bold"), "  ", (status_label(finding), f"bold {_colour(finding)}")))
    parts: list[Text | Table] = [sentence(finding.summary)]
    skipped = set(finding.coverage.skipped.values()) - {NOT_NEEDED}
    if finding.check in _READ_FEATURES and finding.coverage.applies and skipped:
        parts.append(Text.assemble(sentence(coverage_line(finding)), style="dim"))
    if not finding.passed:
        parts += [_examples(finding)] if finding.evidence else []
        parts.append(Text.assemble(("Remedy: ", "bold"), _remedy(finding.cure)))
    for part in parts:
        say(Padding(part, (0, 0, 0, 4 if isinstance(part, Table) else 2), expand=False))
    if entry := acceptance_line(finding):
        # A line break would end up in what is pasted.
        option = f"{flag('accepted')} {shlex.quote(entry)}"
        say(Text(f"  To accept it, fill in a reason and add: {option}", "dim"), wrap=False)


def _examples(finding: Finding) -> Table:
    extract = finding.extract()
    shown = replace(extract, rows=extract.rows[:EXAMPLE_ROWS])
    table = Table(box=None, pad_edge=False, header_style="dim", row_styles=["dim"], caption_justify="left")
    if len(shown.rows) < len(extract.rows):
        table.caption = Text(f"Shown: {shown.share}.", "dim")
    for name in shown.rows[0]:
        table.add_column(_literal(name), overflow="fold")
    for row in shown.rows:
        table.add_row(*map(_literal, row.values()))
    return table


def _literal(value: Cell) -> Text:
    return Text(quote(value)[1:-1] if isinstance(value, str) else cell_text(value))


def _not_run_table(not_run: Mapping[str, str], likely: Sequence[Guess]) -> Table:
    table = Table.grid(padding=(0, 2))
    for check, role in not_run.items():
        roles = [role, PAIRED_ROLES[role]] if role in PAIRED_ROLES else [role]
        # No flag gives a model, but a check that is asked for by name uses its default one.
        advice = f"needs --checks {check}" if role == "model" else f"needs {' and '.join(map(flag, roles))}"
        if columns := [guess.column for guess in likely if guess.role in roles][:3]:
            advice += f": perhaps {', '.join(map(quote, columns))}"
        table.add_row(check, sentence(advice))
    return table
