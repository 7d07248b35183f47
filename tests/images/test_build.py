"""`shepherd build`, offline, on the base image that the tests make."""

import contextlib
import json
import os
import zipfile

import docker
import pytest
from click.testing import CliRunner

from shepherd.cli.build import build
from shepherd.errors import BrokenVersion, ConfigError, Unavailable
from shepherd.images import buildkit, open_images
from shepherd.images.build import build_image
from shepherd.images.names import REQUIREMENTS
from shepherd.jobs import Target
from shepherd.sheep.launchers import LaunchSpec
from shepherd.sheep.launchers.container_options import container_options
from tests.fixtures import packages
from tests.fixtures.docker import locked
from tests.fixtures.support import missing

MODEL = """
from shepherd.runner import Model

class Greet(Model):
    def predict(self, job):
        return "hello " + job.text()
"""


def make_wheel(folder, package, version, module):
    info = f"{package}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{package}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{module}.py", f"VERSION = {version!r}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def folder(tmp_path, name):
    folder = tmp_path / name / "1"
    folder.mkdir(parents=True)
    (folder / "model.py").write_text(MODEL)
    return folder


@pytest.fixture
def shepherd_build(docker_client, base_image, wheelhouse, folder, name):
    made = []

    def invoke(*options, wheels=wheelhouse):
        arguments = [folder, "--base", base_image, "--wheelhouse", wheels, *options]
        try:
            with locked("images"):
                return CliRunner().invoke(build, list(map(str, arguments)), catch_exceptions=False)
        finally:
            made.extend(docker_client.api.images(name, quiet=True))

    yield invoke
    with locked("images"):
        for image in made:
            with contextlib.suppress(docker.errors.NotFound):
                docker_client.api.remove_image(image, force=True)


@pytest.fixture
def tiny_build(monkeypatch, tiny_image):
    """Spare the tests of `--push` the compression of a whole base image."""
    monkeypatch.setitem(build.callback.__globals__, "build_image", lambda _, __, tag, **___: tiny_image(tag))


@pytest.fixture
def run_python(docker_client):
    """Run a program in an image, with the runner's own Python, as a user that the image does not know."""

    def run(tag, program):
        python, runner = docker_client.images.get(tag).attrs["Config"]["Entrypoint"]
        output = docker_client.containers.run(
            tag,
            entrypoint=[python, "-c", program],
            environment={"PYTHONPATH": runner},
            user="4321",
            network_mode="none",
            remove=True,
        )
        return output.decode().strip()

    return run


def test_private_folder_becomes_an_image_that_any_user_can_run(shepherd_build, run_python, folder, name):
    (folder / "data").mkdir(mode=0o700)
    (folder / "data/words").write_text("baa")
    for path in (folder / "data/words", folder / "model.py"):
        path.chmod(0o600)
    umask = os.umask(0o077)
    try:
        result = shepherd_build()
    finally:
        os.umask(umask)
    assert result.stdout == f"{name}:1\n"
    assert "COPY" in result.stderr
    program = "import zmq, model, shepherd.runner.serve; print(open('data/words').read())"
    assert run_python(f"{name}:1", program) == "baa"


def test_only_an_edit_makes_a_new_image_and_it_installs_nothing(shepherd_build, docker_client, folder, name):
    shepherd_build()
    first = docker_client.images.get(f"{name}:1").id
    shepherd_build()
    assert docker_client.images.get(f"{name}:1").id == first
    (folder / "model.py").write_text(MODEL.replace("hello", "howdy"))
    assert "installed already" in shepherd_build().stderr
    assert docker_client.images.get(f"{name}:1").id != first


def test_own_dockerfile_and_pins_are_respected(
    docker_client, shepherd_build, run_python, base_image, folder, name, tmp_path
):
    wheels = tmp_path / "wheels"
    wheels.mkdir()
    make_wheel(wheels, "pyzmq", "25.0", "zmq")
    make_wheel(wheels, "pyzmq", "99.0", "zmq")
    (folder / "requirements.txt").write_text("pyzmq==25.0\n")
    (folder / "Dockerfile").write_text(
        f'FROM {base_image}\nUSER nobody\nENTRYPOINT ["false"]\nCMD ["--serve"]\n'
    )
    shepherd_build(wheels=wheels)
    try:
        config = docker_client.images.get(f"{name}:1").attrs["Config"]
        assert (config["User"], config["Cmd"], config["WorkingDir"]) == ("nobody", None, "/model")
        assert config["Labels"]["shepherd.runner"] == "1"
        assert not [variable for variable in config["Env"] if variable.startswith("PIP_")]
        program = "import os, zmq; print(zmq.VERSION, os.listdir('/mnt/wheelhouse'))"
        assert run_python(f"{name}:1", program) == "25.0 []"
    finally:
        for layer in docker_client.api.history(f"{name}:1"):
            for tag in layer["Tags"] or ():
                if tag.startswith(REQUIREMENTS):
                    docker_client.api.remove_image(tag)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("requirements.txt", "golden-fleece", "must hold every wheel"),
        ("Dockerfile", "ARG BASE\nFROM $BASE\nRUN exit 7", "non-zero code: 7"),
        ("Dockerfile", "BLEAT", "unknown instruction"),
        ("Dockerfile", "ARG BASE\nFROM $BASE\nENV PATH=/nowhere", "no `python` or `python3`"),
        (".dockerignore", "*.py", "no model.py"),
    ],
)
def test_failed_build_says_why_and_leaves_nothing(
    shepherd_build, docker_client, folder, name, monkeypatch, file, text, message
):
    created = []
    create = docker.APIClient.create_container

    def recording(*arguments, **options):
        created.append(create(*arguments, **options))
        return created[-1]

    monkeypatch.setattr(docker.APIClient, "create_container", recording)
    (folder / file).write_text(text)
    with pytest.raises(BrokenVersion, match=message):
        shepherd_build()
    assert not docker_client.api.images(name)
    left = docker_client.api.containers(all=True)
    assert not [c for c in left if c["Id"] in {made["Id"] for made in created} or "exit 7" in c["Command"]]


@pytest.mark.usefixtures("tiny_build")
async def test_push_uses_the_login_in_the_config(shepherd_build, engine, registry, name, tmp_path):
    config = tmp_path / "shepherd.yaml"
    config.write_text(json.dumps({"registry": vars(registry.settings), "pools": {"cpu": {"type": "docker"}}}))
    result = shepherd_build("--push", "-c", config, "--tag", f"{name}:1.10")
    assert result.stdout == f"{registry.host}/{name}:1.10\n"
    assert registry.settings.password not in result.output
    async with open_images(engine, registry.settings) as images:
        assert await images.versions(name) == ["1.10"]


@pytest.mark.usefixtures("tiny_build")
def test_refused_push_says_so_and_keeps_the_image(shepherd_build, docker_client, registry, name):
    with pytest.raises(Unavailable, match=r"is built, but could not be pushed.*auth"):
        shepherd_build("--push", "--registry", registry.settings.url)
    assert docker_client.images.get(f"{name}:1").tags == [f"{name}:1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--push"], "needs a registry"),
        (["--registry", "127.0.0.1:1"], "add --push"),
        (["--push", "--registry", "http://"], "not a registry's URL"),
        (["--tag", "Hello:1"], "not a model name"),
        (["--tag", "hello"], "not a valid version"),
    ],
)
def test_wrong_usage_is_refused_before_building(shepherd_build, options, message):
    result = shepherd_build(*options)
    assert result.exit_code == 2
    assert message in result.stderr


def test_push_with_a_config_that_has_no_registry_builds_nothing(
    shepherd_build, docker_client, name, tmp_path
):
    config = tmp_path / "shepherd.yaml"
    config.write_text("pools: {cpu: {type: docker}}")
    with pytest.raises(ConfigError, match="no `registry`"):
        shepherd_build("--push", "-c", config)
    assert not docker_client.api.images(name)


@pytest.fixture
def own_build(docker_client, base_image, folder, name):
    """Build with no wheelhouse, and remove the image and its requirements afterwards."""

    def build_folder():
        with locked("images"):
            build_image(docker_client, folder, f"{name}:1", base=base_image, log=print)
        return f"{name}:1"

    yield build_folder
    with locked("images"), contextlib.suppress(docker.errors.NotFound):
        tags = [tag for layer in docker_client.api.history(f"{name}:1") for tag in layer["Tags"] or ()]
        for tag in (tag for tag in tags if tag.startswith((name, REQUIREMENTS))):
            docker_client.api.remove_image(tag)


def test_files_index_may_be_the_only_one_and_a_wide_file_may_name_a_wheel(
    own_build, run_python, folder, index
):
    packages.make_wheel(folder / "our wheels", "felt", 4)
    text = f"--index-url {index(wool=[1], pyzmq=[7])}\r\nwool\r\n./our wheels/felt-4-py3-none-any.whl\r\n"
    (folder / "requirements.txt").write_bytes(text.encode("utf-16"))
    program = "import felt, wool, pyzmq; print(felt.VERSION, wool.VERSION, pyzmq.VERSION)"
    assert run_python(own_build(), program) == "4 1 7"


@pytest.mark.parametrize(
    "lines", ["", "RUN useradd -m ewe\nUSER ewe", "ENV HOME=/srv/ewe"], ids=["root", "user", "variable"]
)
def test_any_user_finds_the_images_home_and_can_write_there_and_in_the_folder(
    own_build, docker_client, folder, index, monkeypatch, lines
):
    monkeypatch.setenv("PIP_INDEX_URL", index(pyzmq=[1]))
    hub = "~/.cache/huggingface/hub/models--ewe"
    fill = f"umask 077 && mkdir -p {hub} && echo baa > {hub}/words && chmod 700 ~"
    (folder / "Dockerfile").write_text(f"ARG BASE\nFROM $BASE\n{lines}\nRUN {fill}\n")
    (folder / "data").mkdir()
    (folder / "data/log").touch()
    image = docker_client.images.get(own_build())
    spec = LaunchSpec(Target("m", "1"), "cpu-0", folder, folder, folder, (), None, {}, (), 1)
    options = container_options(spec, image.attrs["Config"]["Env"])
    script = f"touch ~/new {hub}/new scratch.wav data/new && echo >> data/log && cat $HF_HOME/hub/*/words"
    for user in ("4321:4321", "0:0"):
        kept = {key: options[key] for key in ("environment", "cap_drop")}
        output = docker_client.containers.run(
            image.id, entrypoint=["sh", "-c", script], user=user, network_mode="none", remove=True, **kept
        )
        assert output == b"baa\n"


@pytest.mark.parametrize(
    ("line", "needed"),
    [
        ("RUN <<EOF\necho baa\nEOF", True),
        ("COPY <<-'END' /words\nbaa\nEND", True),
        ("run \\\r\n  --mount=type=cache,target=/root/.cache pip list", True),
        ("COPY --from=a --chmod=755 a /a", True),
        ("ARG TARGETARCH", True),
        ("RUN docker run --mount x; echo $((1<<2)); cat <<<baa", False),
        ("# RUN --mount=type=cache", False),
        ("COPY --chown=1 a /a", False),
    ],
)
def test_buildkit_is_for_dockerfiles_that_need_it(line, needed):
    assert bool(buildkit.needs_buildkit(f"FROM base\n{line}\n")) == needed


def test_dockerfile_may_mount_and_has_heredocs_if_the_engine_does(
    own_build, run_python, docker_client, folder, index, monkeypatch
):
    if not buildkit.find_docker():
        missing("a `docker` program that can use BuildKit")
    monkeypatch.setenv("PIP_INDEX_URL", index(pyzmq=[1]))
    mounting = "ARG BASE\nFROM $BASE\nRUN --mount=type=bind,target=/context cp /context/model.py /words\n"
    (folder / "Dockerfile").write_text(mounting + "RUN <<EOF\ntouch /here\nEOF\n")
    if int(docker_client.version()["Version"].split(".")[0]) < 23:
        with pytest.raises(BrokenVersion, match="needs a newer BuildKit"):
            own_build()
        (folder / "Dockerfile").write_text(mounting)
    assert run_python(own_build(), "print(open('/words').read())") == MODEL.strip()


@pytest.mark.parametrize("line", ["RUN <<EOF\necho baa\nEOF", "RUN --mount=type=cache,target=/c true"])
def test_machine_without_buildkit_says_what_it_lacks(own_build, folder, monkeypatch, line):
    monkeypatch.setenv("PATH", str(folder))
    (folder / "Dockerfile").write_text(f"ARG BASE\nFROM $BASE\n{line}\n")
    with pytest.raises(BrokenVersion, match=r"needs BuildKit, which this machine lacks.*buildx"):
        own_build()
