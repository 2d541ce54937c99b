from playwright.sync_api import expect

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
    ):
        assert line in demo.stdout
    assert "random_model did not train" in demo.stdout
    assert "subject_model trained" in demo.stdout


def test_the_schedule_fires_and_its_run_is_audited(server):
    run = server.wait_for(lambda: server.query(SCHEDULED_RUNS)["runsOrError"]["results"])[0]
    assert run["status"] == "SUCCESS", server.log.read_text()[-4000:]
    assert {"runId": run["runId"], "status": "SUCCEEDED"} in server.query(EXECUTIONS)["assetCheckExecutions"]


def test_a_failed_check_shows_its_sentence_picture_and_evidence(page, server, tmp_path):
    page.add_locator_handler(page.get_by_role("button", name="Skip"), lambda button: button.click())
    page.goto(f"{server.url}/assets/random_split?view=checks&checkDetail=entity_overlap")
    expect(page.get_by_text("10 of 10 test ids in subject are also in train").first).to_be_visible(timeout=120_000)
    picture = page.get_by_role("img", name="Picture of the finding").first
    expect(picture).to_be_in_viewport(ratio=1)
    assert picture.evaluate("image => image.naturalWidth") > 0
    expect(page.get_by_text("train_rows").first).to_be_visible()
    page.screenshot(path=tmp_path / "failed-check.png")
