"""Print each check's recall and false alarms. docs/detection.md describes the method."""

import argparse
from collections.abc import Sequence

from benchmarks.detection.forms import FORMS
from benchmarks.detection.trials import OURS, Trial, our_trials, peer_trials
from sensorleak_dagster.policy import CHECK_NAMES


def share(flags: Sequence[bool]) -> str:
    return f"{sum(flags)} of {len(flags)} ({sum(flags) / len(flags):.1%})"


def print_figures(trials: Sequence[Trial]) -> None:
    print("| Check | Tool | Leaks found | False alarms on its twins |\n|---|---|---|---|")
    for check, tool in sorted(
        dict.fromkeys((each.check, each.tool) for each in trials), key=lambda key: CHECK_NAMES.index(key[0])
    ):
        own = [each for each in trials if (each.check, each.tool) == (check, tool)]
        found, false = (share([each.fired for each in own if each.leak == leak]) for leak in (True, False))
        print(f"| `{check}` | {tool} | {found} | {false} |")
    ours = [each for each in trials if each.tool == OURS]
    print(f"\nTwins on which the whole default audit fails: {share([bool(t.alarms) for t in ours if not t.leak])}\n")
    for each in ours:
        if each.leak and not each.fired:
            print(f"Missed: {each.form}, seed {each.seed}")
        elif not each.leak and each.alarms:
            print(f"False alarm of {', '.join(each.alarms)}: {each.form}, seed {each.seed}")


def seed_range(text: str) -> range:
    return range(*map(int, text.split(":")))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detection", description=__doc__)
    parser.add_argument("--checks", default="", help="checks or check/form names, with commas between (default: all)")
    parser.add_argument("--seeds", type=seed_range, default="0:10", help="FIRST:END (default: %(default)s)")
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has the peers installed")
    options = parser.parse_args()
    wanted = set(options.checks.split(","))
    if not (forms := [form for form in FORMS if wanted & {"", form.check, form.name}]):
        parser.error(f"no form is of {options.checks}")
    trials = list(our_trials(forms, options.seeds))
    print_figures(trials + (list(peer_trials(forms, options.seeds, options.peers)) if options.peers else []))


if __name__ == "__main__":
    main()
