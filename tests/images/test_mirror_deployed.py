"""`shepherd mirror` with no version named copies all that a node's aliases need, now or after a rollback."""

import os

from click.testing import CliRunner

from shepherd.cli import main as shepherd
from shepherd.images.push import push_image
from tests.fixtures.docker import registry_section
from tests.images.shelf import Shelf


def test_deployed_images_are_mirrored_although_their_tag_has_moved(
    serve, registries, docker_client, puppet_images, request
):
    main, fallback = registries
    model = f"mirrored-{os.getpid()}"
    images = {label: docker_client.images.get(f"{puppet_images}:{label}").id for label in "123"}

    def push(label):
        """Always as the same version."""
        docker_client.api.tag(images[label], model, "1")
        push_image(docker_client, f"{model}:1", main.settings, log=print)
        docker_client.api.remove_image(f"{model}:1")

    def forget_pulls():
        for image in images.values():
            for name in docker_client.images.get(image).attrs["RepoDigests"]:
                if f"/{model}@" in name:
                    docker_client.api.remove_image(name)

    def mirror():
        arguments = ["mirror", "-c", str(node.folder / "config.yaml"), "--url", node.url]
        done = CliRunner().invoke(shepherd, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done

    node = serve(pools={"cpu": {"type": "docker"}}, registry=registry_section(main, fallback))
    node.model = model
    request.addfinalizer(forget_pulls)
    assert "Nothing is deployed" in mirror().stderr
    digests = []
    for label in "12":
        push(label)
        digests.append(node.deploy("1").json()["digest"])
    push("3")

    lines = mirror().stdout.splitlines()
    assert len(lines) == 3 and {line.split()[1] for line in lines} > set(digests)
    assert Shelf(fallback).tags(model) == ["1", *sorted(f"shepherd-kept-{each[7:]}" for each in digests)]
    assert mirror().stdout.count("already there") == 3

    node.stop()
    main.stop()
    forget_pulls()
    node.start()
    assert node.predict(None).json()["label"] == "2"
    assert node.roll_back().ok
    assert node.predict(None).json()["label"] == "1"
    assert node.predict("1").json()["label"] == "3"
    assert node.get("/v1/models").json()["models"][0]["versions"] == ["1"]
