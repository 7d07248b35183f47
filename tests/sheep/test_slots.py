import shutil
import subprocess
from types import SimpleNamespace

import pynvml
import pytest

from shepherd.config.settings import GiB, MiB, ModelSettings, PoolSettings, PoolType
from shepherd.errors import ConfigError
from shepherd.jobs import Pin
from shepherd.sheep.layout import Gpu, discover_gpus, lay_out

GPUS = [
    Gpu(0, "GPU-aa00", "L4", 24 * GiB),
    Gpu(1, "GPU-bb11", "L4", 24 * GiB),
    Gpu(2, "GPU-cc22", "T4", 16 * GiB),
]


def pool(name="gpu", **keys):
    return PoolSettings(name, PoolType.DOCKER, **keys)


def layout(*pools, gpus=GPUS):
    return [(slot.id, slot.gpus, slot.gpu_memory) for slot in lay_out(pools, gpus)]


def test_sheep_are_named_by_position_and_hold_gpus_by_uuid():
    assert layout(pool(gpus=(("2",), ("GPU-aa00",))), pool("cpu", sheep=2)) == [
        ("gpu-0", ("GPU-cc22",), 16 * GiB),
        ("gpu-1", ("GPU-aa00",), 24 * GiB),
        ("cpu-0", (), 0),
        ("cpu-1", (), 0),
    ]


def test_a_groups_memory_is_summed_then_divided_among_its_sheep():
    assert layout(pool(gpus=(("1", "2"),), sheep_per_gpu=2)) == [
        ("gpu-0", ("GPU-bb11", "GPU-cc22"), 20 * GiB),
        ("gpu-1", ("GPU-bb11", "GPU-cc22"), 20 * GiB),
    ]


def test_all_takes_every_gpu_and_the_pools_memory_wins_over_the_drivers():
    assert layout(pool(gpus="all", gpu_memory=GiB)) == [
        (f"gpu-{gpu.index}", (gpu.uuid,), GiB) for gpu in GPUS
    ]


def test_a_gpu_that_the_driver_does_not_show_is_only_a_warning(caplog):
    assert layout(pool(gpus=(("0", "7"),))) == [("gpu-0", ("GPU-aa00", "7"), None)]
    assert caplog.messages == ["pools.gpu.gpus: the driver does not show GPU 7"]


def test_all_with_no_gpu_is_a_warning_and_no_sheep(caplog):
    assert layout(pool(gpus="all"), gpus=[]) == []
    assert caplog.messages == ["pools.gpu.gpus: the driver shows no GPU, so this pool has no sheep"]


@pytest.mark.parametrize("name", ["GPU-bb11", "GPU-BB11", "GPU-bb"])
def test_one_gpu_under_two_names_is_a_mistake(name):
    with pytest.raises(ConfigError, match=rf"pools\.b\.gpus: GPU {name} is listed twice.*GPU 1 in pools\.a"):
        layout(pool("a", gpus=(("1",),)), pool("b", gpus=((name,),)))


@pytest.mark.parametrize(
    ("needs", "pin", "refusal"),
    [
        ({"pools": ("gpu",), "gpu_memory": 16 * GiB, "memory": 8 * GiB}, Pin("gpu", "gpu-0"), None),
        ({"pools": ("a", "b")}, Pin(), "the model may run only in pool a or b"),
        ({}, Pin(pool="cpu"), "the job is pinned to pool cpu, and this is pool gpu"),
        ({}, Pin("gpu", "gpu-1"), "the job is pinned to sheep gpu-1"),
        ({"gpu_memory": 17 * GiB}, Pin(), "the model needs 17GiB of GPU memory and the sheep has 16GiB"),
        ({"memory": 9 * GiB}, Pin(), "the model needs 9GiB of memory and the sheep has 8GiB"),
    ],
)
def test_a_sheep_says_why_it_cannot_run_a_model(needs, pin, refusal):
    [slot] = lay_out([pool(gpus=(("2",),), memory=8 * GiB)], GPUS)
    assert slot.refusal(ModelSettings(**needs), pin) == refusal


def test_an_unknown_capacity_fits_but_no_gpu_does_not():
    unknown, cpu = lay_out([pool(gpus=(("0",),)), pool("cpu")], [])
    model = ModelSettings(gpu_memory=80 * GiB, memory=500 * GiB)
    assert unknown.refusal(model, Pin()) is None
    assert cpu.refusal(model, Pin()) == "the model needs 80GiB of GPU memory and the sheep has no GPU"


def test_sheep_sort_by_gpu_memory_then_memory_with_the_unknown_last():
    pools = [pool(gpus=(("7",), ("0", "1"), ("2",))), pool("unlimited"), pool("small", memory=GiB)]
    slots = sorted(lay_out(pools, GPUS), key=lambda slot: slot.size)
    assert [slot.id for slot in slots] == ["small-0", "unlimited-0", "gpu-2", "gpu-1", "gpu-0"]


def fail(code):
    raise pynvml.NVMLError(code)


def test_no_driver_means_no_gpus(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: fail(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))
    assert discover_gpus() == []


def test_a_lost_gpu_does_not_hide_the_others(monkeypatch):
    driver = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": lambda index: index or fail(pynvml.NVML_ERROR_GPU_IS_LOST),
        "nvmlDeviceGetUUID": lambda device: f"GPU-{device}",
        "nvmlDeviceGetName": lambda device: "L4",
        "nvmlDeviceGetMemoryInfo": lambda device: (
            SimpleNamespace(total=GiB) if device == 1 else fail(pynvml.NVML_ERROR_NOT_SUPPORTED)
        ),
    }
    for name, function in driver.items():
        monkeypatch.setattr(pynvml, name, function)
    assert discover_gpus() == [Gpu(1, "GPU-1", "L4", GiB), Gpu(2, "GPU-2", "L4", None)]


@pytest.mark.gpu
def test_discovery_agrees_with_nvidia_smi():
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.total", "--format=csv,noheader,nounits"]
    if not shutil.which("nvidia-smi") or (shown := subprocess.run(query, capture_output=True)).returncode:
        pytest.skip("missing: an NVIDIA GPU")
    rows = [line.split(", ") for line in shown.stdout.decode().splitlines()]
    gpus = discover_gpus()
    assert [(str(gpu.index), gpu.uuid) for gpu in gpus] == [(index, uuid) for index, uuid, _ in rows]
    for gpu, (_, _, mebibytes) in zip(gpus, rows, strict=True):
        assert gpu.memory == (pytest.approx(int(mebibytes) * MiB, abs=MiB) if mebibytes.isdigit() else None)
