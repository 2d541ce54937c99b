"""Every check gives the same finding through every way in."""

import json

import dagster as dg
import great_expectations as gx
import pytest
from click.testing import CliRunner

from sensorleak_dagster import audit, build_leakage_checks, cli
from sensorleak_dagster.checks.catalog import CHECKS
from sensorleak_dagster.expectations import build_leakage_suite
from tests.leaks import leaky_case


def through_dagster(table, policy, check, _):
    @dg.asset
    def readings():
        return table

    checks = build_leakage_checks(readings, policy, checks=[check])
    result = dg.materialize([readings, *checks], resources={"io_manager": dg.mem_io_manager}, raise_on_error=False)
    (evaluation,) = result.get_asset_check_evaluations()
    found = evaluation.metadata["finding"].value
    # A count of zero is left out, so that it is not plotted.
    assert evaluation.metadata.get("affected_rows", dg.MetadataValue.int(0)).value == found["affected_rows"]
    assert len(evaluation.description) < 60_000
    return found, evaluation.passed


def through_gx(table, policy, check, _):
    batch = gx.get_context(mode="ephemeral").data_sources.pandas_default.read_dataframe(table)
    (result,) = batch.validate(build_leakage_suite(policy, checks=[check])).results
    return result.result["details"]["findings"][0], result.success


def through_command_line(table, policy, check, folder):
    table.to_parquet(folder / "table.parquet")
    (folder / "policy.json").write_text(json.dumps(policy.to_dict()))
    files = [str(folder / "table.parquet"), "--policy", str(folder / "policy.json")]
    result = CliRunner().invoke(cli.main, ["audit", *files, "--checks", check, "--json"])
    return json.loads(result.stdout)["findings"][0], result.exit_code == 0


@pytest.mark.parametrize("check", [check.name for check in CHECKS])
def test_every_front_end_gives_the_finding_of_the_core(check, tmp_path):
    table, policy = leaky_case(check)
    expected = audit(table, policy, checks=[check])[check]
    # Only a procedure that is given as a function can fail the permutation test.
    assert expected.status == ("clean" if check == "permutation_test" else "leak")
    for front_end in (through_dagster, through_gx, through_command_line):
        assert front_end(table, policy, check, tmp_path) == (expected.to_dict(), expected.passed), front_end.__name__
