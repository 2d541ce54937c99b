"""`sensorleak audit`: from files to a report, and from that to the terminal and to files."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from sensorleak_dagster.auditing import Audit
from sensorleak_dagster.cli.export import FIRST_COLUMNS, export_leaks
from sensorleak_dagster.cli.options import STANDARD_OUTPUT
from sensorleak_dagster.cli.outputs import require_safe, writing
from sensorleak_dagster.cli.terminal import progress, say, sentence, show_report
from sensorleak_dagster.dataset.guessing import guesses
from sensorleak_dagster.dataset.layout import USUAL_LABELS
from sensorleak_dagster.dataset.sides import BY_POSITION
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.report import Report
from sensorleak_dagster.wording import count, quote


def audit_files(
    files: Sequence[str],
    policy: Policy | None,
    names: list[str] | None,
    *,
    policy_file: str | None,
    json_path: Path | None,
    html: Path | None,
    export: Path | None,
) -> Report:
    data = files[0] if len(files) == 1 else labelled_files(files, policy or Policy())
    inputs = [data] if isinstance(data, str) else list(data.values())
    json_file = None if json_path == STANDARD_OUTPUT else json_path
    for output, suffixes, opening in (
        (json_file, [".json"], b'{"passed":'),
        (html, [".html", ".htm"], b""),
        (export, [".csv"], ",".join(FIRST_COLUMNS).encode()),
    ):
        if output:
            require_safe(output, suffixes, [*inputs, *filter(None, [policy_file])], opening)

    with progress() as bar:
        task = bar.add_task("Reading")
        audit = Audit(data, policy, names)
        splits, checks = audit.splits, audit.checks
        steps = {check.name: f"Check {number} of {len(checks)}: {check.name}" for number, check in enumerate(checks, 1)}
        report = audit.report(lambda check: bar.update(task, description=steps.get(check.name)))

    if json_path == STANDARD_OUTPUT:
        say(_as_json(report), wrap=False)
    else:
        say(sentence(_heading(data, splits)))
        show_report(report, guesses(splits) if report.not_run else [], inputs)
    with progress() as bar:
        bar.add_task("Writing")
        if json_file:
            with writing(json_file) as stream:
                stream.write(f"{_as_json(report)}\n".encode())
        if html:
            report.to_html(html, title=", ".join(Path(location).name for location in inputs))
        if export:
            leaks = [(check, report[check.name]) for check in checks if report[check.name].status == "leak"]
            export_leaks(splits, leaks, export)
    return report


def labelled_files(files: Sequence[str], policy: Policy) -> dict[str, str]:
    """Each file's split, as stated with LABEL=FILE, or else by its position."""
    stated = [match for file in files if (match := re.fullmatch(r"([\w-]+)=(.+)", file)) and not Path(file).exists()]
    if len({match[1] for match in stated}) == len(files):
        return {match[1]: match[2] for match in stated}
    labels = [str(label) for label in policy.order or BY_POSITION.get(len(files), ())]
    if stated or len(labels) != len(files):
        raise LeakageInputError("Give each file a label of its own, as in `train=a.csv test=b.csv`.")
    train, _, test = USUAL_LABELS
    first, last = (set(re.split("[^a-z]+", Path(file).name.lower())) for file in (files[0], files[-1]))
    if not policy.order and any(
        words.intersection(wrong) and not words.intersection(right)
        for words, wrong, right in ((first, test, train), (last, train, test))
    ):
        raise LeakageInputError(
            f"By their names, the files are not in the order {', '.join(labels)}. "
            "Give them in that order, or label them, as in `train=a.csv test=b.csv`."
        )
    return dict(zip(labels, files, strict=True))


def _heading(data: str | Mapping[str, str], splits: Splits) -> str:
    """What was read as which split."""
    if not isinstance(data, str):
        files = ", ".join(f"{quote(Path(file).name)} as {quote(label)}" for label, file in data.items())
        return f"{files}: {count(splits.rows, 'row')}, {splits.heldout_rows:,} of them held out."
    parts = count(len(splits.layout.labels), "fold" if splits.layout.folds else "split")
    return f"{quote(Path(data).name)}: {count(splits.rows, 'row')} in {parts}, {splits.heldout_rows:,} held out."


def _as_json(report: Report) -> str:
    return json.dumps(report.to_dict(), indent=2)
