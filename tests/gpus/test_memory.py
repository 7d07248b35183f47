"""No load or wake fails because the runner before it still has the GPU's memory."""

import shutil

import pynvml
import pytest

from shepherd.config.settings import MiB
from shepherd.sheep.gpu_meter import GpuMeter
from tests.fixtures.support import ROOT


@pytest.fixture
def on_a_card(serve, driver):
    """Each argument is the settings of a version of the tenant, or only its `env`."""

    def start(*versions, card=24_000, **pool):
        driver.has(card)
        models = {
            f"tenant:{number}": each if "env" in each else {"env": each}
            for number, each in enumerate(versions, 1)
        }
        node = serve(pool={"gpus": "all", **pool}, models=models)
        node.model = "tenant"
        for number in range(len(versions)):
            shutil.copytree(ROOT / "tests/models/tenant", node.models / f"tenant/{number + 1}")
        return node

    return start


def run(node, versions, sheep="cpu-0"):
    """Give the versions that are parked in the end. A load or a wake that fails would add to `loads`."""
    assert [node.run(version, sheep=sheep)["state"] for version in versions] == ["done"] * len(versions)
    assert "out of memory" not in node.get(f"/v1/sheep/{sheep}/logs").text
    return [name.partition(":")[2] for name in node.sheep()[0]["parked"]]


LARGE = {"TAKES": 16_000}


@pytest.mark.parametrize("card", [24_000, [24_000], 0], ids=["card", "slice", "no figures"])
def test_runners_that_let_go_stay_parked(on_a_card, driver, card):
    node = on_a_card({**LARGE, "KEEPS": 0}, {**LARGE, "KEEPS": 1000}, card=card)
    assert (run(node, "1212"), node.loads()) == (["1"], 2)
    assert node.predict().text == (driver.slices or driver.cards)[0]


def test_memory_that_is_slow_to_return_is_waited_for(on_a_card, driver):
    driver.set("lag", 5)
    node = on_a_card(LARGE, LARGE, {**LARGE, "KEEPS": 0})
    assert (run(node, "12313"), node.loads()) == ([], 4)


def test_it_is_waited_for_when_a_reload_hands_the_gpu_on(on_a_card, driver):
    driver.set("lag", 5)
    node = on_a_card(LARGE)
    run(node, "1")
    node.configure(pools={"new": {"type": "bare", "gpus": "all"}}).post("/v1/reload")
    assert (run(node, "1", "new-0"), node.loads()) == ([], 1)


def test_a_sleeper_that_does_not_let_go_is_stopped_and_no_other(on_a_card, driver):
    driver.set("lag", 3)
    node = on_a_card({**LARGE, "KEEPS": 0}, {**LARGE, "KEEPS": 15_000}, {**LARGE, "KEEPS": 0})
    assert (run(node, "123"), node.loads()) == (["1"], 3)
    assert "tenant:2 cannot stay parked, as" in node.log()
    assert (run(node, "21"), node.loads()) == (["3"], 4)


def test_it_may_stay_if_the_next_model_is_known_to_fit(on_a_card):
    node = on_a_card({**LARGE, "KEEPS": 15_000}, {"env": {"TAKES": 4000, "KEEPS": 0}, "gpu_memory": "5GiB"})
    assert run(node, "12") == ["1"]
    assert (run(node, "1212"), node.loads()) == (["1"], 2)
    assert "going on with" not in node.log()


def test_memory_that_another_program_has_taken_delays_one_load_and_no_more(on_a_card, driver):
    node = on_a_card(LARGE, {**LARGE, "KEEPS": 0}, {**LARGE, "KEEPS": 0})
    run(node, "1")
    with driver.used_by_another(0, 5000):
        assert (run(node, "2323"), node.loads()) == (["2"], 3)
    assert node.log().count("going on with") == 1


def test_a_desktop_whose_use_varies_delays_no_load(on_a_card, driver):
    node = on_a_card(LARGE, LARGE)
    run(node, "1")
    with driver.used_by_another(0, 800):
        run(node, "2")
    assert "going on with" not in node.log()


@pytest.mark.parametrize("code", [pynvml.NVML_ERROR_INVALID_ARGUMENT, pynvml.NVML_ERROR_UNKNOWN])
async def test_memory_is_read_however_the_utilization_is_refused(here, code):
    driver = here([10_000])
    driver.set("refusal", code)
    (reading,) = (await GpuMeter().read(driver.slices, 60)).values()
    assert (reading.total, reading.utilization) == (10_000 * MiB, None)


def test_on_a_shared_gpu_a_neighbours_memory_is_no_reason_to_stop_a_runner(on_a_card):
    node = on_a_card(*[{"TAKES": 8000, "KEEPS": 0}] * 3, sheep_per_gpu=2)
    run(node, "1")
    run(node, "3", "cpu-1")
    assert (run(node, "212"), node.loads()) == (["1"], 3)


def test_on_a_shared_gpu_the_declared_memory_is_waited_for(on_a_card, driver):
    driver.set("lag", 5)
    node = on_a_card(*[{"env": {"TAKES": 9000}, "gpu_memory": "10GiB"}] * 3, sheep_per_gpu=2)
    run(node, "1")
    run(node, "3", "cpu-1")
    assert (run(node, "2"), node.loads()) == ([], 3)
