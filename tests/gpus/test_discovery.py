"""Which sheep a node has, for what the driver shows and the node may see."""

import threading

import pytest

from shepherd.config.settings import ClassicSheep, MiB, PoolSettings, PoolType
from shepherd.errors import ConfigError
from shepherd.sheep.layout import discover_gpus, lay_out


def sheep(*gpus):
    pools = [PoolSettings(f"p{number}", PoolType.BARE, each) for number, each in enumerate(gpus)]
    return [
        (*slot.gpus, slot.gpu_memory and slot.gpu_memory // MiB) for slot in lay_out(pools, discover_gpus())
    ]


@pytest.mark.parametrize(
    ("visible", "cards", "warned"),
    [
        ("1", [1], None),
        ("2, 0", [0, 2], None),
        ("GPU-11111111-aaaa-bbbb-cccc-dddddddddddd", [1], None),
        ("GPU-22,0", [0, 2], None),
        ("0,-1,1", [0], None),
        ("0,7,1", [0], "`7` is no GPU"),
        ("GPU-", [], "`GPU-` is no GPU"),
        ("NoDevFiles", [], "`NoDevFiles` is no GPU"),
        ("", [], "CUDA_VISIBLE_DEVICES hides every GPU, so this pool has no sheep"),
    ],
)
def test_all_is_what_the_node_may_see(here, monkeypatch, caplog, visible, cards, warned):
    driver = here(8000, 8000, 8000)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert sheep("all") == [(driver.cards[card], 8000) for card in cards]
    assert warned in caplog.text if warned else caplog.messages == []


def test_naming_a_hidden_card_is_a_warning(here, monkeypatch, caplog):
    driver = here(8000, 9000)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert sheep((("0",), ("1",))) == [(driver.cards[0], 8000), (driver.cards[1], 9000)]
    lay_out([PoolSettings("old", PoolType.BARE, classic=ClassicSheep(devices=(0, 1)))], discover_gpus())
    assert caplog.messages == [
        "pools.p0.gpus: CUDA_VISIBLE_DEVICES hides GPU 0, which may be someone else's",
        "sheep.old.devices: CUDA_VISIBLE_DEVICES hides /dev/nvidia0, which may be someone else's",
    ]


def test_each_mig_slice_is_a_sheep_with_its_own_memory(here, caplog):
    driver = here([20_000, 5000], 8000)
    large, small = (driver.slices[0], 20_000), (driver.slices[1], 5000)
    assert sheep("all") == [large, small, (driver.cards[1], 8000)]
    assert sheep(((driver.slices[1],),), (("MIG-00",),)) == [small, large]
    assert sheep((("0",),)) == sheep(((driver.cards[0],),)) == [large, small]
    assert caplog.messages == []


@pytest.mark.parametrize(("visible", "slices"), [("MIG-11", [1]), ("0", [0, 1]), ("GPU-11", [2])])
def test_slices_are_hidden_as_cards_are(here, monkeypatch, visible, slices):
    driver = here([5000, 5000], [5000])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert sheep("all") == [(driver.slices[each], 5000) for each in slices]


def test_a_slice_cannot_be_listed_beside_its_card(here):
    here([5000, 5000])
    with pytest.raises(ConfigError, match="is listed twice"):
        sheep((("0",),), (("MIG-11",),))


def test_a_group_of_slices_and_a_card_with_no_slice_are_warnings(here, caplog):
    here([5000, 5000], [])
    assert len(sheep((("MIG-00", "MIG-11"),))) == 1
    assert caplog.messages == [
        "GPU 1 is in MIG mode and shows no slice, so nothing can run on it",
        "pools.p0.gpus: a group has MIG slices in it, and CUDA may use only one of them",
    ]


def test_a_lost_card_does_not_hide_the_others(here, caplog):
    driver = here("lost", 8000, 0)
    assert sheep("all") == [(driver.cards[1], 8000), (driver.cards[2], None)]
    assert caplog.messages == ["GPU 0 does not answer: GPU is lost"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (18, "of different versions, as after an upgrade. Reboot"),
        (9, "its kernel module is not loaded"),
        (4, "this user may not open /dev/nvidiactl"),
        (12, "libnvidia-ml.so.1 is missing. Install the driver"),
        (999, "Unknown Error"),
    ],
)
def test_a_driver_that_fails_is_reported_with_its_cause(here, caplog, code, cause):
    here(8000).set("error", code)
    assert sheep("all") == []
    assert cause in caplog.messages[0]
    assert ("Install" in caplog.text) == (code == 12)


def test_a_driver_that_hangs_is_an_error_and_not_a_machine_with_no_gpus(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr("shepherd.sheep.layout._TO_ANSWER", 0.01)
    monkeypatch.setattr("shepherd.sheep.layout._discover", released.wait)
    with pytest.raises(ConfigError, match="The NVIDIA driver hangs"):
        discover_gpus()
    released.set()


def test_a_card_whose_name_is_garbled_is_found(here):
    driver = here(24_000)
    driver.set("garbled")
    assert [(gpu.uuid, gpu.name) for gpu in discover_gpus()] == [(driver.cards[0], "NVIDIA GPU")]
