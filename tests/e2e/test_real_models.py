"""The examples that ship, served for real."""

import json
import math
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import psutil
import pynvml
import pytest

from shepherd import examples
from shepherd.sheep.layout import discover_gpus
from tests.examples import chatting
from tests.examples.embedding import embed_directly, fetch_weights
from tests.fixtures.docker import locked
from tests.fixtures.node import Node, on_both, on_docker, storage_section, write_puppet
from tests.fixtures.support import until

SENTENCES = [
    "The sheep are in the meadow.",
    "Příliš žluťoučký kůň.",
    "A dog herds them home at dusk. " * 8,
    "Hi",
]


@on_docker
def test_an_image_is_built_pushed_pulled_and_embeds_sentences_kept_in_minio(
    serve, docker_client, base_image, wheelhouse, registry, minio, s3
):
    node = serve(
        registry=vars(registry.settings),
        storage=storage_section(s3),
        model={"mounts": [f"{fetch_weights()}:/weights:ro"], "env": {"EMBED_WEIGHTS": "/weights"}},
    )
    node.model = "embed"
    command = [sys.executable, "-m", "shepherd", "build", examples.FOLDER / "embed/1", "--push"]
    command += ["--base", base_image, "--wheelhouse", wheelhouse, "-c", node.folder / "config.yaml"]
    with locked("images"):
        built = subprocess.run(command, capture_output=True, text=True, timeout=500)
        assert (built.returncode, built.stdout) == (0, f"{registry.host}/embed:1\n"), built.stderr
        image = docker_client.images.get("embed:1").id
        docker_client.images.remove(image, force=True)

    try:
        with ThreadPoolExecutor() as pool:
            jobs = list(pool.map(lambda sentence: node.run(data=sentence.encode()), SENTENCES))
        embeddings = [node.result(job["id"]) for job in jobs]
        assert [container["ImageID"] for container in node.containers(docker_client)] == [image]
    finally:
        node.stop()
        with locked("images"):
            docker_client.images.remove(image, force=True)

    np.testing.assert_allclose(embeddings, embed_directly(SENTENCES), atol=1e-4)
    names = [found.object_name for found in minio.client.list_objects(s3.bucket, recursive=True)]
    stored = [minio.client.get_object(s3.bucket, name).data for name in names]
    assert all(sentence.encode() in stored for sentence in SENTENCES)
    assert all(
        embedding in [json.loads(data) for data in stored if data[:1] == b"["] for embedding in embeddings
    )


@pytest.fixture
def chat_node(request, kind, tmp_path):
    node, weights = Node(tmp_path, f"chat-{os.getpid()}"), chatting.fetch_weights()
    if kind == "docker":
        request.getfixturevalue("build_model")(examples.FOLDER / "chat/1", node.model, "1")
        model = {"mounts": [f"{weights}:/weights:ro"], "env": {"CHAT_WEIGHTS": "/weights"}}
    else:
        shutil.copytree(examples.FOLDER / "chat", node.models / node.model)
        model = {"env": {"CHAT_WEIGHTS": str(weights)}}
    try:
        yield node.configure(pools={"cpu": {"type": kind}}, models={"*": model}).start()
    finally:
        node.close()


@on_both
def test_a_language_model_answers_several_callers_at_once_word_by_word(chat_node):
    node, question = chat_node, "What is the capital of France?"
    command = [sys.executable, "-m", "shepherd", "submit", node.model, "--stream", "-p", "max_tokens=2000"]
    command += ["--text", "Write a very long story about a sheep, in ten chapters."]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env={**os.environ, "SHEPHERD_URL": node.url}
    ) as story:
        try:
            opening = story.stdout.read(10)
            (job,) = node.get("/v1/jobs", state="running").json()["jobs"]

            with openai.OpenAI(base_url=f"{node.url}/v1", api_key="none") as client:
                chunks = client.chat.completions.create(
                    model=node.model,
                    messages=[{"role": "user", "content": question}],
                    max_tokens=7,
                    stream=True,
                )
                words = [choice.delta.content for chunk in chunks for choice in chunk.choices]
            assert "".join(filter(None, words)) == "The capital of France is Paris."

            assert node.job(job["id"])["state"] == "running"
            node.post(f"/v1/jobs/{job['id']}/cancel")
            assert len((opening + story.stdout.read()).split()) > 5
            assert story.wait() != 0
        finally:
            story.kill()


def test_a_folder_with_requirements_runs_in_an_environment_of_its_own(serve):
    node = serve()
    folder = node.models / "puppet/1"
    (folder / "requirements.txt").write_text("six==1.16.0\n")
    (folder / "label.py").write_text(
        "import importlib.util, six\nLABEL = f'{six.__version__},{importlib.util.find_spec(\"aiohttp\")}'\n"
    )
    assert node.predict().json()["label"] == "1.16.0,None"


@pytest.mark.gpu
def test_on_a_gpu_the_right_device_is_used_and_sleep_and_eviction_free_its_memory(serve):
    """It needs a GPU that nothing else is using. With torch installed here, it needs no network."""
    if not (gpus := discover_gpus()):
        pytest.skip("no NVIDIA GPU")
    gpu, weights = gpus[-1], 250 * 2**20
    node = serve(
        pool={"gpus": [gpu.index], "parked": 1}, model={"env": {"WAVEFORM_WIDTH": 1_000_000, "SLEEPS": 1}}
    )
    folder = shutil.copytree(examples.FOLDER / "waveform/1", node.models / "waveform/1")
    if subprocess.run([sys.executable, "-c", "import torch"], capture_output=True).returncode == 0:
        (folder / "requirements.txt").unlink()
    write_puppet(node.models / "puppet/1", "1")
    pynvml.nvmlInit()
    device = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)

    def used():
        return pynvml.nvmlDeviceGetMemoryInfo(device).used

    def classify():
        samples = [math.sin(step * math.tau / 32) for step in range(128)]
        return node.request("POST", "/v1/predict?model=waveform:1", json=samples).json()

    empty = used()
    assert classify()["gpu"] == gpu.uuid
    awake = used()
    assert awake - empty > weights

    node.predict("1")
    assert node.sheep()[0]["parked"] == ["waveform:1"]
    assert awake - used() > weights
    assert (classify()["gpu"], node.loads()) == (gpu.uuid, 2)

    node.configure(pools={"cpu": {"type": "bare", "gpus": [gpu.index], "parked": 0}}).post("/v1/reload")
    node.predict("1")
    until(lambda: used() - empty < 32 * 2**20)
    assert not [child for child in node.children() if psutil.Process(child.pid).cwd() == str(folder)]
