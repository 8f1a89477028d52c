from phasediv.cli.bench_solve import JOB_NAMES
from phasediv.pipeline.benchmark import JOBS


def test_every_job_can_be_chosen():
    assert tuple(JOBS) == JOB_NAMES


def test_json_holds_time_and_accuracy(run):
    timings = run("bench solve --quick --device cpu --job pair128 --json").json["timings"]
    assert [(row["variant"], row["problems"]) for row in timings] == [("aligned", 6), ("shift and gain", 6)]
    assert all(row["median_error"] <= row["tail_error"] < 0.1 and "warm" in row for row in timings)


def test_table(run):
    outcome = run("bench solve --quick --device cpu --job pair128")
    assert outcome.status == 0 and outcome.err == ""
    assert "pairs of 128², batch of 6" in outcome.out and "Reliable" in outcome.out


def test_unknown_job(run):
    run("bench solve --job pair").assert_refused("pair128")
