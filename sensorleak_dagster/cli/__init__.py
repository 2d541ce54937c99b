"""The `sensorleak` command. Each command imports its work when it runs, so that `--help` answers at once."""

import io
import sys
import traceback
from pathlib import Path
from typing import Any

import click

from sensorleak_dagster.cli.options import NAMES, STANDARD_OUTPUT, policy_from, policy_options
from sensorleak_dagster.errors import LeakageInputError

PASSED, LEAK, COULD_NOT_CHECK, INTERRUPTED = 0, 1, 2, 130


class _OutputFile(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if "://" in str(value):
            self.fail("give a local file, not a URL", param, ctx)
        # With the value left out, as in `--export train=a.csv test=b.csv`, the first input arrives here.
        if "=" in str(value) and Path(str(value).partition("=")[2]).expanduser().exists():
            self.fail(f"{value} names an input. Give the file to write", param, ctx)
        return Path(str(super().convert(value, param, ctx))).expanduser()


_OUTPUT = _OutputFile(dir_okay=False)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Python and click end most failures with status 1, which here means a leak."""
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, SystemExit):
            raise
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except LeakageInputError as error:
            from sensorleak_dagster.cli.terminal import show_error

            show_error(error)
        except BaseException:
            traceback.print_exc()
        sys.exit(COULD_NOT_CHECK)


def _json_file(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    # In `--json train.csv test.csv`, the first file would be taken for the output.
    if path and path != STANDARD_OUTPUT and path.suffix.lower() != ".json":
        raise click.BadParameter("name a .json file or, to print the JSON, put --json after the files to audit")
    return path


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="sensorleak-dagster")
def main() -> None:
    """Find train/test leakage in sensor data, in Parquet, Feather, CSV, TSV and Excel files."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the terminal cannot encode must not end the command before its verdict.
        sys.stdout.reconfigure(errors="backslashreplace")


@main.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--checks", **NAMES, help="Run only these checks. By default, all whose roles are given.")
@click.option(
    "--json", "json_path", type=_OUTPUT, is_flag=False, flag_value="-", metavar="[FILE.json]", callback=_json_file,
    help="Write the report as JSON; with no file, print it in place of the summary.",
)  # fmt: skip
@click.option("--html", type=_OUTPUT, metavar="FILE.html", help="Write the report as one offline page.")
@click.option("--export", type=_OUTPUT, metavar="FILE.csv", help="Write the leaking rows, with their values.")
@policy_options
def audit(
    files: tuple[str, ...],
    checks: list[str] | None,
    json_path: Path | None,
    html: Path | None,
    export: Path | None,
    **flags: Any,
) -> None:
    """Examine a split for leaks.

    Give one file with a split column, or one file for each split, earliest first. LABEL=FILE names a file's split.
    With no policy and no flag for one, the roles are inferred.
    The exit status is 0 if all checks passed, 1 for a leak, and 2 if something could not be checked.

    \b
      sensorleak audit train.csv test.csv
      sensorleak audit readings.csv --time timestamp --entity sensor_id
      sensorleak audit train.parquet test.parquet --policy policy.yaml --html report.html
    """
    from sensorleak_dagster.cli.audit_files import audit_files

    policy = policy_from(flags) if any(value is not None for value in flags.values()) else None
    report = audit_files(
        files, policy, checks, policy_file=flags["policy"], json_path=json_path, html=html, export=export
    )
    leaks = any(finding.status == "leak" for finding in report.findings)
    sys.exit(PASSED if report.passed else LEAK if leaks else COULD_NOT_CHECK)


@main.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("-o", "--output", type=_OUTPUT, required=True, help="The CSV, TSV, Parquet or Feather file to write.")
@click.option("--test-size", default=0.2, show_default=True, help="The share of rows to hold out for the test.")
@click.option("--val-size", default=0.0, show_default=True, help="The share of rows for validation.")
@click.option("--stable", is_flag=True, help="Keep each row on its side as the table grows.")
@click.option("--seed", default=0, show_default=True, help="Another seed gives another split.")
@policy_options
def split(
    files: tuple[str, ...], output: Path, test_size: float, val_size: float, stable: bool, seed: int, **flags: Any
) -> None:
    """Write a copy of FILE with a split column that obeys the policy. Several files are pooled and split anew.

    \b
      sensorleak split readings.csv -o split.csv --entity sensor_id
    """
    from sensorleak_dagster.cli.split_file import split_file

    split_file(files, output, policy_from(flags), test_size=test_size, val_size=val_size, stable=stable, seed=seed)


@main.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@policy_options
def init(files: tuple[str, ...], **flags: Any) -> None:
    """Print a proposed policy as YAML, with the reason for each role. Flags state what is known already.

    \b
      sensorleak init readings.csv > policy.yaml
    """
    from sensorleak_dagster.cli.init_policy import policy_yaml

    click.echo(policy_yaml(files, policy_from(flags)))


@main.command()
def checks() -> None:
    """List the checks, and what each needs."""
    from sensorleak_dagster.cli.terminal import show_checks

    show_checks()
