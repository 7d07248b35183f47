"""Engines whose user ids are not the host's."""

import os

import pytest

from shepherd.cli.check.services import user_findings
from shepherd.sheep.launchers.container_options import as_node_user


def engine(option, folder="/"):
    return {"SecurityOptions": ["name=seccomp,profile=builtin", f"name={option}"], "DockerRootDir": folder}


@pytest.mark.parametrize(
    ("option", "in_container", "changes"),
    [
        ("cgroupns", False, {}),
        ("rootless", False, {"user": "0:0"}),
        ("rootless", True, {}),
        ("userns", False, {"userns_mode": "host"}),
    ],
)
def test_runner_is_the_nodes_user_on_the_host(option, in_container, changes):
    assert as_node_user(engine(option), 1000, in_container=in_container) == changes


def test_check_says_what_cannot_work(tmp_path):
    def failures(info, uid, foreign=False):
        return [
            each.detail
            for each in user_findings(info, uid, in_container=False, foreign=foreign)
            if each.verdict == "failed"
        ]

    assert not failures(engine("rootless", tmp_path), os.getuid())
    assert "Run the node as that user" in failures(engine("rootless", tmp_path), os.getuid() + 1)[0]
    assert not failures(engine("userns"), 1000)
    assert "Run the node as another user" in failures(engine("userns"), 0)[0]
    assert "tasks" in failures(engine("userns"), 1000, foreign=True)[0]
    assert not failures(engine("userns"), 0, foreign=True)
