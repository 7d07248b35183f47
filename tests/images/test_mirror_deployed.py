"""`shepherd mirror` has a node copy all that its aliases need, now or after a rollback."""

from click.testing import CliRunner

from shepherd.cli import main as shepherd
from shepherd.images.build import push_image
from tests.fixtures.docker import registry_section
from tests.fixtures.node import Node
from tests.images.shelf import Shelf


def test_deployed_images_are_mirrored_although_their_tags_have_moved(
    tiny_image, serve, registries, docker_client, name, monkeypatch
):
    """The images are tasks with no program in them, since those can be started and cost nothing to copy."""
    main, fallback = registries

    def push(version):
        image = tiny_image(f"{name}:{version}")
        push_image(docker_client, f"{name}:{version}", main.settings, log=print)
        docker_client.api.remove_image(image, force=True)
        return Shelf(main).digest(name, version)

    def mirror(*versions, code=0):
        done = CliRunner().invoke(shepherd, ["mirror", *versions, "--url", node.url], catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done

    def started(version):
        job = node.run(version)
        assert job["container"]["exit_code"] == 127, job
        return job["revision"]

    monkeypatch.setattr(Node, "constants", [("shepherd.images.PAIRED_LOOKUP_TIMEOUT", 30)])
    node = serve(
        pools={"cpu": {"type": "docker"}},
        model={"mode": "task", "command": "absent"},
        registry=registry_section(main, fallback),
    )
    node.model = name
    assert "Nothing is deployed" in mirror().stderr
    assert f"has no `{name}:1`" in mirror(f"{name}:1", code=1).stderr
    first_used = push("1")
    assert started(None) == first_used
    deployed = push("2")
    assert node.deploy("2").ok
    latest = [push("1"), push("2")]

    copied = [line.split()[1] for line in mirror().stdout.splitlines()]
    assert sorted(copied) == sorted([first_used, deployed, *latest])
    kept = sorted(f"shepherd-kept-{digest[7:]}" for digest in (first_used, deployed))
    assert Shelf(fallback).tags(name) == ["1", "2", *kept]
    assert mirror().stdout.count("already there") == 4

    node.stop()
    main.stop()
    for digest in (first_used, deployed):
        docker_client.api.remove_image(f"{main.host}/{name}@{digest}")
    node.start()
    assert node.post("/v1/mirrors").status_code == 503
    assert started(None) == deployed
    assert node.roll_back().ok
    assert [started(None), started("1")] == [first_used, latest[0]]
    assert node.get("/v1/models").json()["models"][0]["versions"] == ["1", "2"]

    node.stop()
    fallback.stop()
    node.start()
    assert started("1") == latest[0]
