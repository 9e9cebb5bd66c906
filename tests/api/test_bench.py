"""The benchmarks do the work that they say, with the settings that they are given."""

from harness import run, run_json

SMALL = ("--reports", 4000, "--rounds", 1)


def test_every_benchmark_that_is_quick_gives_its_figures():
    names = ["replay", "fat-tree", "storm", "mixed", "report-2", "postcards"]
    lines = run_json("bench", *names, *SMALL)
    assert [line["bench"] for line in lines] == names
    assert lines[1]["rdma_writes_per_report"] < 2 <= lines[2]["rdma_writes_per_report"]
    assert all(line["recorder"] for line in lines[1:])


def test_settings_reach_the_pipeline_and_the_child_process():
    sets = ["detect.queue_occupancy=20", "recorder.enabled=false", "watch.flows=[{dst_port=9}]"]
    usual, changed = (
        run_json("bench", "replay", "fat-tree", *SMALL, *flags)
        for flags in ([], [f"--set={it}" for it in sets])
    )
    assert all(after["events"] > before["events"] for before, after in zip(usual, changed, strict=True))
    assert not changed[1]["recorder"]


def test_a_setting_that_can_have_no_effect_is_named():
    log = run("bench", "storm", *SMALL, "--set", "reporter.filter=true", "--set", "reporter.copies=1").stderr
    assert "--set reporter.filter has no effect on `bench storm`" in log and "copies" not in log
