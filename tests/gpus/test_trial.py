"""`shepherd check --gpu` tells a GPU that works from one that does not."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner
from docker.types import Mount

from shepherd.cli import main
from shepherd.cli.check import gpus as gpu_check
from shepherd.cli.check import machine
from shepherd.config import load_settings
from shepherd.images.names import REQUIREMENTS
from shepherd.sheep.launchers import docker as launcher
from shepherd.sheep.launchers.container_options import container_options
from shepherd.sheep.layout import discover_gpus

TIMES = r"in [\d.]+ s; parks in [\d.]+ s; wakes with its data intact in [\d.]+ s; stops in [\d.]+ s\."


def trials(output):
    checks = json.loads(output)["checks"]
    return [(each["verdict"], each["detail"]) for each in checks if each["part"] == "GPU trial"]


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(code=0, **pools):
        pools = {name: {"type": "bare", **keys} for name, keys in pools.items()}
        (tmp_path / "c.yaml").write_text(yaml.safe_dump({"listen": "127.0.0.1:0", "pools": pools}))
        done = CliRunner().invoke(main, ["check", "-c", "c.yaml", "--gpu", "--json"], catch_exceptions=False)
        assert done.exit_code == code, done.output
        return trials(done.stdout)

    return check


@pytest.fixture
def own_images(puppet_images, monkeypatch):
    """A trial takes the engine's newest image. Those of other test processes may not run, or go meanwhile."""

    def is_own(image):
        return any(tag.rpartition(":")[0] in (puppet_images, REQUIREMENTS) for tag in image["RepoTags"] or ())

    newest = gpu_check._newest_built
    monkeypatch.setattr(gpu_check, "_newest_built", lambda images: newest(list(filter(is_own, images))))


def test_each_gpu_of_each_pool_is_tried_once_with_its_times(here, check):
    driver = here(8000, 8000, 8000, [5000])
    driver.set("lag", 3)
    found = check(big={"gpus": [[0, 2]]}, small={"gpus": [1, 3], "sheep_per_gpu": 2}, tiny={})
    cards = driver.cards
    places = {"big-0": f"{cards[0]}, {cards[2]}", "small-0": cards[1], "small-2": driver.slices[0]}
    for (verdict, detail), (sheep, gpus) in zip(found, places.items(), strict=True):
        assert verdict == "ok"
        assert re.match(f"{sheep} as a process: loads on {gpus} {TIMES} Parking frees its 128 MiB", detail)


def test_with_no_config_it_tries_every_gpu_that_it_may_see(driver, tmp_path, monkeypatch):
    driver.has(8000, 8000)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    command = [sys.executable, "-m", "shepherd", "check", "--gpu", "--json"]
    [(verdict, detail)] = trials(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)
    assert (verdict, driver.cards[1] in detail, driver.was_used(0)) == ("ok", True, False)
    assert list(tmp_path.iterdir()) == [driver.folder]


@pytest.mark.parametrize(("mebibytes", "unlisted"), [(1, 0), (2000, 1)])
def test_a_gpu_that_is_in_use_is_left_alone(here, check, mebibytes, unlisted):
    driver = here(8000, 8000)
    driver.set("unlisted", unlisted)
    with driver.used_by_another(0, mebibytes):
        (verdict, detail), other = check(gpu={"gpus": "all"})
    assert (verdict, other[0], driver.was_used(0)) == ("warning", "ok", False)
    assert f"left alone, as {driver.cards[0]} is in use" in detail


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("stray", "`load` failed: RuntimeError: it is to be on GPU-11111111"),
        ("leak", "parking freed 0 MiB"),
        ("corrupt", "`wake` failed: RuntimeError: the data on the GPU is not what was put there"),
        ("lag", "after the stop, there is still 528 MiB"),
        ("error", "the driver does not answer for GPU 1"),
    ],
)
def test_each_fault_is_found_and_named(here, check, monkeypatch, fault, words):
    monkeypatch.setattr("shepherd.cli.check.gpus.AFTER_STOP", 0.1)
    driver = here(8000, 8000)
    driver.set(fault, 999)
    [(verdict, detail)] = check(1, gpu={"gpus": [1]})
    assert (verdict, words in detail, driver.was_used(0)) == ("failed", True, False), detail


def test_memory_that_cannot_be_read_is_not_said_to_be_freed(here, check):
    here(0)
    [(verdict, detail)] = check(gpu={"gpus": "all"})
    assert (verdict, "data intact" in detail, "frees" in detail) == ("warning", True, False)


def test_a_plain_check_names_gpus_that_no_pool_has_and_a_driver_that_a_pool_needs(here, tmp_path):
    def warnings(**pool):
        (tmp_path / "c.yaml").write_text(yaml.safe_dump({"pools": {"p": {"type": "bare", **pool}}}))
        _, found = machine.sheep(load_settings(tmp_path / "c.yaml"))
        return " ".join(each.detail for each in found if each.verdict == "warning")

    driver = here(8000)
    assert ("No pool has `gpus`" in warnings(), warnings(gpus="all")) == (True, "")
    driver.set("error", 18)
    assert (warnings(), "Install" in warnings(gpus=[0])) == ("", False)
    assert "of different versions" in warnings(gpus=[0])


def test_with_no_gpu_to_try_it_fails(check):
    assert check(1, cpu={}) == [
        ("failed", "No sheep has a GPU. A pool needs `gpus`, and the driver has to show them.")
    ]


def test_a_pool_of_both_types_is_tried_with_both(here, check, monkeypatch, docker_client, own_images):
    def as_the_container_toolkit(*arguments):
        options = container_options(*arguments)
        assert options.pop("device_requests")[0].device_ids == [driver.cards[1]]
        options["environment"] |= driver.environment
        options["mounts"].append(Mount(str(driver.folder), str(driver.folder), type="bind"))
        return options

    driver = here(8000, 8000)
    monkeypatch.setattr(launcher, "container_options", as_the_container_toolkit)
    found = check(gpu={"type": ["bare", "docker"], "gpus": [1]})
    assert [(verdict, detail.partition(" in ")[0]) for verdict, detail in found] == [
        ("ok", f"gpu-0 as a {kind}: loads on {driver.cards[1]}") for kind in ("process", "container")
    ]
    assert docker_client.api.containers(all=True, filters={"label": "shepherd.model=gpu-trial:1"}) == []


def test_with_no_image_to_try_it_says_how_to_make_one(here, check, monkeypatch, docker_client):
    here(8000)
    monkeypatch.setattr("shepherd.cli.check.gpus.RUNNER_LABEL", "on-no-image")
    [(verdict, detail)] = check(gpu={"type": "docker", "gpus": "all"})
    assert (verdict, "`shepherd build`" in detail) == ("warning", True)


def test_an_engine_that_cannot_give_the_gpu_fails_with_advice(here, check, own_images):
    here(8000)
    [(verdict, detail)] = check(1, gpu={"type": "docker", "gpus": "all"})
    assert (verdict, "NVIDIA Container Toolkit" in detail) == ("failed", True), detail


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["bare", "docker"])
def test_on_a_real_gpu_the_trial_passes(request, check, kind):
    if not discover_gpus():
        pytest.skip("missing: an NVIDIA GPU")
    if kind == "docker":
        request.getfixturevalue("own_images")
    found = check(gpu={"type": kind, "gpus": "all"})
    print(*found, sep="\n")
    assert "ok" in dict(found)
