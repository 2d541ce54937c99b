"""A quick slice of the detection benchmark."""

import pytest

from benchmarks.detection.__main__ import print_figures
from benchmarks.detection.forms import FORMS
from benchmarks.detection.trials import OURS, Trial, our_trials


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.name)
def test_the_leak_is_found_and_its_twin_passes_the_whole_audit(form):
    assert [trial.alarms for trial in our_trials([form], range(1))] == [[form.check], []]


def test_the_figures_count_misses_and_the_alarms_of_other_checks(capsys):
    cases = [(True, ["hidden_groups"]), (True, []), (False, []), (False, ["score_gap"])]
    print_figures([Trial(OURS, "hidden_groups", "form", seed, *case) for seed, case in enumerate(cases)])
    printed = capsys.readouterr().out
    assert "| 1 of 2 (50.0%) | 0 of 2 (0.0%) |" in printed
    assert "audit fails: 1 of 2" in printed
    assert "Missed: form, seed 1" in printed
