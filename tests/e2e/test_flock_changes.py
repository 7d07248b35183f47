"""Swaps, parking, placement and maintenance, on real sheep."""

import itertools
import signal

import psutil
import pytest

from tests.fixtures.node import on_both, on_docker, write_puppet
from tests.fixtures.support import until
from tests.fixtures.traffic import traffic

A_GPU = {"gpus": ["GPU-00000000-0000-0000-0000-000000000000"], "gpu_memory": "10GiB"}


def queued_while_drained(node, submit):
    names = [sheep["id"] for sheep in node.sheep()]
    for name in names:
        node.post(f"/v1/sheep/{name}/drain")
    jobs = submit()
    for name in names:
        node.post(f"/v1/sheep/{name}/resume")
    return jobs


@on_both
def test_interleaved_jobs_are_grouped_so_that_each_version_loads_once(serve):
    node = serve(pool={"parked": 0})
    jobs = queued_while_drained(node, lambda: [node.submit(version) for version in "123" * 8])
    assert [node.result(job)["label"] for job in jobs] == list("123" * 8)
    assert node.loads() == 3


@on_both
def test_endless_work_does_not_starve_another_version(serve):
    node = serve(scheduler={"max_wait": 0.5})
    with traffic(node, "1", params={"seconds": 0.05}) as flow:
        flow.wait_for(10)
        assert node.predict("2").json()["label"] == "2"
        flow.wait_for(10)
    assert flow.labels() == {"1"}


@on_both
def test_the_job_in_hand_finishes_before_a_swap(serve):
    node = serve(scheduler={"max_wait": 0.1})
    first = node.hold("1")
    second = node.submit("2", priority=100)
    until(lambda: "switches to" in node.job(second)["waiting"]["detail"])
    node.tell("go")
    assert (node.result(first)["attempt"], node.result(second)["label"]) == (1, "2")
    assert node.starts() == [first, second]


@on_both
def test_many_swaps_leave_nothing_behind(serve, kind, request):
    """Containers are slow to start here, so they park: 200 swaps either way, and some 10 cold starts."""
    node = serve(pool={"parked": 0 if kind == "bare" else 1})
    versions = "12" * 100 if kind == "bare" else ("12" * 24 + "32") * 4
    process = psutil.Process(node.process.pid)

    def footprint():
        until(lambda: node.sheep()[0]["state"] == "idle")
        containers = node.containers(request.getfixturevalue("docker_client")) if kind == "docker" else []
        folders = list((node.data / "scratch").iterdir())
        return len(node.children()), len(containers), len(folders), process.num_fds()

    for version in "123212":
        node.predict(version)
    before, memory = footprint(), process.memory_info().rss
    assert "".join(node.predict(version).json()["label"] for version in versions) == versions
    until(lambda: footprint()[:3] == before[:3] and footprint()[3] <= before[3] + 3)
    assert process.memory_info().rss - memory < 15 * 2**20


def test_a_stopped_runner_takes_its_children_with_it(serve):
    node = serve(pool={"parked": 0})
    child = psutil.Process(node.predict("1", "spawn").json())
    node.predict("2")
    until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


def test_priority_goes_first_then_age_and_background_work_last(serve):
    node = serve()
    priorities = [0, -5, 7, 0, 7, 1000]
    jobs = queued_while_drained(node, lambda: [node.submit(priority=priority) for priority in priorities])
    for job in jobs:
        node.wait(job)
    assert node.starts() == [jobs[position] for position in (5, 2, 4, 0, 3, 1)]


def test_background_work_yields_after_the_job_in_hand(serve):
    node = serve()
    first = node.hold("1", priority=-1)
    rest, urgent = [node.submit("1", priority=-1) for _ in range(3)], node.submit("2")
    until(lambda: "switches to" in node.job(urgent)["waiting"]["detail"])
    node.tell("go")
    node.wait(rest[-1])
    assert node.starts() == [first, urgent, *rest]


def test_jobs_behind_a_long_one_are_taken_back_for_another_sheep(serve):
    node = serve(pool={"sheep": 2})
    for _ in range(10):
        node.predict()
    node.hold()
    behind = [node.run() for _ in range(3)]
    assert [(job["state"], job["attempts"], len(job["history"])) for job in behind] == [("done", 1, 3)] * 3
    assert len(node.starts()) == 14


@on_both
def test_swapping_back_to_a_parked_runner_is_a_wake_and_not_a_load(serve):
    node = serve(pool={"parked": 1}, model={"env": {"SLEEPS": "yes"}})
    runners = [node.predict(version).json()["runner"] for version in "1212"]
    assert runners[:2] == runners[2:]
    assert [event for event in node.events() if "start" not in event] == [
        *("1 load", "1 sleep", "2 load"),
        *("2 sleep", "1 wake", "1 sleep", "2 wake"),
    ]
    assert (node.sheep()[0]["parked"], node.loads()) == ([f"{node.model}:1"], 2)
    node.predict("3")
    assert len(node.sheep()[0]["parked"]) == 1


@pytest.mark.parametrize(
    ("model", "parked"),
    [
        ({}, []),
        ({"env": {"SLEEPS": "yes"}}, ["puppet:1"]),
        ({"env": {"SLEEPS": "badly"}}, []),
        ({"gpu_memory": "5GiB"}, ["puppet:1"]),
        ({"gpu_memory": "6GiB"}, []),
    ],
)
def test_on_a_gpu_a_runner_parks_only_if_it_sleeps_or_both_fit(serve, model, parked):
    node = serve(pool=A_GPU, model=model)
    assert node.predict("1").ok and node.predict("2").ok
    assert node.sheep()[0]["parked"] == parked


def test_what_lacks_memory_beside_parked_runners_is_tried_again_without_them(serve):
    node = serve()
    node.predict("1")
    node.tell("load-2", "alone")
    assert node.predict("2").ok
    assert node.sheep()[0]["parked"] == []

    job = node.run("3", "need_room")
    assert (job["state"], job["attempts"], node.sheep()[0]["parked"]) == ("done", 1, [])


def test_each_sheep_sees_its_own_gpu_and_none_of_the_nodes_secrets(serve, s3):
    keys = {"url": s3.url, "bucket": s3.bucket, "access_key": s3.access_key, "secret_key": "${S3_SECRET}"}
    node = serve(
        pools={"gpu": {"type": "bare", "gpus": [90, [91, 92]]}, "cpu": {"type": "bare"}},
        model={"env": {"LANGUAGE": "cs"}},
        storage=keys,
        environment={"S3_SECRET": s3.secret_key},
    )
    for sheep, visible in {"gpu-0": "90", "gpu-1": "91,92", "cpu-0": ""}.items():
        seen = node.predict(do="environment", sheep=sheep).json()
        assert (seen["CUDA_VISIBLE_DEVICES"], seen["LANGUAGE"]) == (visible, "cs")
        assert s3.secret_key not in seen.values()


def test_a_job_takes_the_smallest_sheep_that_fits_or_is_refused_with_the_reason(serve):
    node = serve(
        pools={
            "big": {"type": "bare", "gpus": [90], "gpu_memory": "80GiB"},
            "small": {"type": "bare", "gpus": [91], "gpu_memory": "24GiB", "sheep_per_gpu": 2},
        },
        models={
            f"puppet:{v}": {"gpu_memory": size}
            for v, size in zip("123", ["8GiB", "13GiB", "81GiB"], strict=True)
        },
    )
    assert [node.run(version)["sheep"] for version in "12"] == ["small-0", "big-0"]
    assert node.run("1", pool="big")["sheep"] == "big-0"
    refused = node.send("/v1/jobs", "3")
    assert refused.status_code == 422
    assert "needs 81GiB of GPU memory" in refused.json()["detail"]


def test_max_concurrency_holds_over_all_versions(serve):
    node = serve(pool={"sheep": 2}, model={"max_concurrency": 1})
    node.hold("1")
    other = node.submit("2")
    until(lambda: node.job(other)["waiting"]["reason"] == "concurrency")
    assert sorted(sheep["state"] for sheep in node.sheep()) == ["busy", "empty"]
    node.tell("go")
    assert node.result(other)["label"] == "2"


def test_min_warm_loads_a_version_ahead_and_brings_it_back(serve):
    node = serve(models={"puppet": {"min_warm": 1}})

    def is_warm():
        return (node.sheep()[0]["model"], node.sheep()[0]["state"]) == ("puppet:3", "idle")

    until(is_warm)
    assert node.predict("1").json()["label"] == "1"
    until(is_warm)


@on_both
def test_a_drained_sheep_finishes_its_job_lets_go_and_resumes(serve):
    node = serve()
    running = node.hold()
    assert node.post("/v1/sheep/cpu-0/drain").json()["state"] == "draining"
    waiting = node.submit()
    node.tell("go")
    assert node.wait(running)["state"] == "done"
    until(lambda: node.sheep()[0]["model"] is None)
    assert node.job(waiting)["waiting"]["reason"] == "draining"
    assert node.get("/v1/models").json()["models"]
    node.post("/v1/sheep/cpu-0/resume")
    assert node.wait(waiting)["state"] == "done"


def test_an_edited_folder_takes_over_under_load(serve):
    node = serve()
    before = node.run()["revision"]
    with traffic(node, "1") as flow:
        flow.wait_for(5)
        (node.models / "edit.py").write_text("LABEL = 'edited'")
        (node.models / "edit.py").replace(node.models / "puppet/1/label.py")
        until(lambda: "edited" in flow.labels())
    assert node.run()["revision"] != before
    write_puppet(node.models / "puppet/4", "4")
    assert node.predict("4").json()["label"] == "4"


@on_docker
@pytest.mark.parametrize("source", ["registry", "engine"])
def test_a_tag_that_is_pushed_again_serves_new_jobs_and_not_deployments(
    serve, build_model, request, source, tmp_path
):
    push, model = source == "registry", f"again-{source}"
    sections = {"registry": vars(request.getfixturevalue("registry").settings)} if push else {}
    node = serve(**sections)
    node.model = model
    build_model(write_puppet(tmp_path / model / "1", "old"), model, "1", push)
    assert node.deploy("1").status_code == 200
    node.post("/v1/sheep/cpu-0/drain")
    queued = node.submit("1")

    build_model(write_puppet(tmp_path / model / "1", "new"), model, "1", push)
    node.post("/v1/sheep/cpu-0/resume")
    assert node.result(queued)["label"] == "old"
    until(lambda: node.predict("1").json()["label"] == "new")
    assert node.predict(None).json()["label"] == "old"
    assert node.deploy("1").ok and node.predict(None).json()["label"] == "new"
    assert node.roll_back().ok and node.predict(None).json()["label"] == "old"


def test_a_reload_changes_pools_and_models_with_no_failed_job(serve):
    node = serve()
    with traffic(node, "1") as flow:
        for number, pools in enumerate([{"cpu": 3}, {"other": 1}, {"cpu": 1, "other": 1}]):
            flow.wait_for(10)
            node.configure(
                pools={name: {"type": "bare", "sheep": count} for name, count in pools.items()},
                models={"puppet": {"env": {"ROUND": number}}},
            )
            assert node.post("/v1/reload").json() == {"status": "reloaded", "needs_restart": []}
            assert node.predict(do="environment").json()["ROUND"] == str(number)
            until(lambda pools=pools: len(node.sheep()) == sum(pools.values()))
        flow.wait_for(10)


def test_an_invalid_reload_changes_nothing_and_sighup_reloads_too(serve):
    node = serve()
    runner = node.predict().json()["runner"]
    refused = node.configure(pools={"cpu": {"type": "bare", "shep": 2}}).post("/v1/reload")
    assert (refused.status_code, "pools.cpu.shep" in refused.json()["detail"]) == (422, True)

    node.configure(pools={"cpu": {"type": "bare", "sheep": 2}}, node="renamed", limits={"input_size": 5})
    node.process.send_signal(signal.SIGHUP)
    until(lambda: len(node.sheep()) == 2)
    assert node.predict().json()["runner"] == runner
    assert node.predict(data=b"too long").status_code == 413
    assert node.post("/v1/reload").json()["needs_restart"] == ["node"]


def test_a_load_that_a_reload_forbids_is_called_off_once(serve):
    node = serve(pools={"a": {"type": "bare"}, "b": {"type": "bare"}}, model={"pools": ["a"]})
    node.tell("load-1", "wait")
    job = node.submit()
    until(node.events)
    node.configure(models={"*": {"pools": ["b"]}}).post("/v1/reload")
    node.tell("loaded")
    assert (node.wait(job)["sheep"], node.loads()) == ("b-0", 2)


def test_a_gpu_that_a_reload_hands_on_is_first_let_go(serve):
    node = serve(pools={"old": {"type": "bare", "gpus": [90]}})
    running = node.hold()
    node.configure(pools={"new": {"type": "bare", "gpus": [90]}}).post("/v1/reload")
    waiting = node.submit("2")
    until(lambda: "still has the GPU" in node.job(waiting)["waiting"]["detail"])
    node.tell("go")
    assert [node.wait(job)["sheep"] for job in (running, waiting)] == ["old-0", "new-0"]


def test_jobs_that_a_reload_leaves_without_a_sheep_fail_with_the_reason(serve):
    node = serve(pool={"sheep": 2}, scheduler={"max_wait": 0.2})
    node.post("/v1/sheep/cpu-1/drain")
    job = node.submit(sheep="cpu-1")
    node.configure(pools={"cpu": {"type": "bare"}}).post("/v1/reload")
    error = node.wait(job)["error"]
    assert (error["kind"], "pinned to sheep cpu-1" in error["message"]) == ("unschedulable", True)


def test_a_full_queue_says_to_come_back(serve):
    node = serve(limits={"queued_jobs": 3})
    node.post("/v1/sheep/cpu-0/drain")
    replies = [node.send("/v1/jobs", id=f"job-{number}") for number in itertools.chain(range(4), [0])]
    assert [reply.status_code for reply in replies] == [202, 202, 202, 429, 200]
    assert replies[3].headers["Retry-After"] == "5"
    assert node.get("/v1/models").json()["models"][0]["queued"] == 3
