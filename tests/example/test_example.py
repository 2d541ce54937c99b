import dagster as dg
from playwright.sync_api import expect

from example_project.air_quality import days

SCHEDULED_RUNS = """{
  runsOrError(
    filter: {tags: [{key: "dagster/schedule_name", value: "air_quality_schedule"}], statuses: [SUCCESS, FAILURE]}
  ) {
    ... on Runs { results { runId status } }
  }
}"""
EXECUTIONS = """{
  assetCheckExecutions(assetKey: {path: ["daily_split"]}, checkName: "spatial_proximity", limit: 10) { runId status }
}"""


def test_the_demo_catches_the_leaky_split_and_passes_the_honest_ones(demo):
    assert demo.returncode == 0, demo.stdout + demo.stderr
    for line in (
        "entity_overlap: leak (error)",
        "window_overlap: leak (error)",
        "score_gap: leak",
        "split_churn: leak",
        "shared_samples: leak (error)",
        "raw_model did not train",
    ):
        assert line in demo.stdout
    assert "random_model did not train" in demo.stdout
    assert "Not run, to keep it from reading a leaky split" in demo.stdout
    assert "subject_model trained" in demo.stdout


def test_replay_alone_catches_the_cleaning_step(demo):
    river = demo.stdout.partition("river_split: ")[2]
    assert river.startswith("1 of ")
    assert "pipeline_replay: leak (error). In `denoised_levels`" in river
    assert "river_model did not train" in river


def test_the_overview_gives_the_cost_and_the_catalog_has_no_unexplained_key(demo, environment):
    with dg.DagsterInstance.from_config(environment["DAGSTER_HOME"]) as instance:
        latest = instance.get_latest_materialization_event(dg.AssetKey("sensorleak_audits")).asset_materialization
        ours = {key.path[0] for key in instance.all_asset_keys() if key.path[0].startswith("sensorleak")}
    worst = {row.data["split"]: row.data["worst finding"] for row in latest.metadata["overview"].records}
    given, honest = map(float, worst["random_split"].partition(", score ")[2].split("→"))
    assert (given > honest, worst["subject_split"], ours) == (True, "passed", {"sensorleak_audits"})


def test_the_schedule_fires_and_its_run_is_audited(server):
    run = server.wait_for(lambda: server.query(SCHEDULED_RUNS)["runsOrError"]["results"])[0]
    assert run["status"] == "SUCCESS", server.log.read_text()[-4000:]
    assert {"runId": run["runId"], "status": "SUCCEEDED"} in server.query(EXECUTIONS)["assetCheckExecutions"]


def test_a_delivery_is_audited_without_anyone_starting_a_sensor(server):
    query = """{
      assetCheckExecutions(assetKey: {path: ["delivery"]}, checkName: "entity_overlap", limit: 10) {
        evaluation { partition success }
      }
    }"""
    found = server.wait_for(
        lambda: [each for each in server.query(query)["assetCheckExecutions"] if each["evaluation"]]
    )
    assert found == [{"evaluation": {"partition": "2025-01-02", "success": False}}]


def test_another_code_location_trains_on_the_honest_split_alone(server):
    query = """{
      runsOrError(filter: {tags: [{key: "team", value: "other"}], statuses: [SUCCESS, FAILURE]}) {
        ... on Runs { results { status assetSelection { path } } }
      }
    }"""
    run = server.wait_for(lambda: server.query(query)["runsOrError"]["results"])[-1]
    assert run == {"status": "SUCCESS", "assetSelection": [{"path": ["on_subject_split"]}]}


def visit(page, address):
    page.add_locator_handler(page.get_by_role("button", name="Skip"), lambda button: button.click())
    page.goto(address)


def test_pressing_materialize_on_the_leaky_model_is_refused(page, server, tmp_path):
    query = """{
      runsOrError(limit: 20) { ... on Runs { results { runId status assetSelection { path } } } }
      assetNodeOrError(assetKey: {path: ["random_model"]}) { ... on AssetNode { assetMaterializations { runId } } }
    }"""

    def ended():
        runs = server.query(query)["runsOrError"]["results"]
        ours = [run for run in runs if run["assetSelection"] == [{"path": ["random_model"]}]]
        return {run["runId"]: run["status"] for run in ours if run["status"] in ("SUCCESS", "FAILURE")}

    before = ended()
    visit(page, f"{server.url}/assets/random_model")
    expect(page.get_by_text("Never trains")).to_be_visible(timeout=120_000)
    page.get_by_role("button", name="Materialize").first.click()
    expect(page.get_by_text("Launched run")).to_be_visible(timeout=60_000)
    [(run_id, status)] = server.wait_for(lambda: ended().items() - before.items())
    assert status == "FAILURE"
    assert server.query(query)["assetNodeOrError"]["assetMaterializations"] == []
    page.goto(f"{server.url}/runs/{run_id}?logs=type:STEP_FAILURE")
    expect(page.get_by_text("10 of 10 test ids in `subject` are also in train").first).to_be_visible(timeout=120_000)
    page.screenshot(path=tmp_path / "refused.png")


def test_a_day_of_a_partitioned_check_shows_its_result(page, server, tmp_path):
    server.wait_for(lambda: server.query(SCHEDULED_RUNS)["runsOrError"]["results"])
    visit(page, f"{server.url}/assets/daily_split?view=checks&checkDetail=temporal_order")
    expect(page.get_by_text("Latest execution")).to_be_visible(timeout=120_000)
    page.get_by_role("tab", name="Partitions").last.click()
    page.locator("[class*=MiddleTruncate]", has_text=days.get_last_partition_key()).first.click()
    sentence = page.get_by_text("Description", exact=True).locator("xpath=following-sibling::*")
    expect(sentence).to_contain_text("No test row is at or before", timeout=60_000)
    page.screenshot(path=tmp_path / "partition.png")
    expect(sentence).to_be_in_viewport(ratio=1)
    assert not any(mark in sentence.inner_text() for mark in ("`", "\\", "**", "base64"))


def test_wide_evidence_leaves_the_page_in_view(page, server):
    page.set_viewport_size({"width": 1280, "height": 900})
    visit(page, f"{server.url}/assets/random_split?view=checks&checkDetail=window_overlap")
    expect(page.get_by_text("overlap the window of a train row").first).to_be_in_viewport(ratio=1, timeout=120_000)
    expect(page.get_by_text("Execute", exact=True)).to_be_in_viewport(ratio=1)


def test_a_failed_check_shows_its_sentence_picture_and_evidence(page, server, tmp_path):
    visit(page, f"{server.url}/assets/random_split?view=checks&checkDetail=entity_overlap")
    expect(page.get_by_text("10 of 10 test ids in subject are also in train").first).to_be_visible(timeout=120_000)
    picture = page.get_by_role("img", name="Picture of the finding").first
    expect(picture).to_be_in_viewport(ratio=1)
    assert picture.evaluate("image => image.naturalWidth") > 0
    expect(page.get_by_text("train_rows").first).to_be_visible()
    page.screenshot(path=tmp_path / "failed-check.png")


def test_replay_shows_the_step_that_reads_ahead(page, server, tmp_path):
    visit(page, f"{server.url}/assets/river_split?view=checks&checkDetail=pipeline_replay")
    expect(page.get_by_text("In denoised_levels, level changes").first).to_be_visible(timeout=120_000)
    expect(page.get_by_role("img", name="Picture of the finding").first).to_be_visible()
    page.screenshot(path=tmp_path / "replay.png")
