import numpy as np
import pytest

from shepherd.examples import FOLDER
from shepherd.runner import BadInput, try_model
from tests.examples.embedding import embed_directly, fetch_weights
from tests.examples.loading import job, load


@pytest.fixture(autouse=True)
def weights(monkeypatch):
    monkeypatch.setenv("EMBED_WEIGHTS", str(fetch_weights()))


def test_sentence_becomes_the_vector_computed_directly():
    sentence = "The flock crossed the river at dawn."
    vector = try_model(FOLDER / "embed/1", {"input": sentence}).json()
    assert len(vector) == 384
    assert vector == pytest.approx(embed_directly([sentence])[0], abs=1e-5)


def test_batch_of_mixed_lengths_gives_each_job_its_own_vector():
    sentences = [f"Sheep number {n} " + "jumps over a fence " * (n * 7 % 11) for n in range(29)]
    sentences += ["wool " * 1000, "Žluťoučký kůň 🐑", "a"]
    vectors = load("embed/1", "Embed").predict_batch([job(sentence) for sentence in sentences])
    np.testing.assert_allclose(vectors, embed_directly(sentences), atol=1e-5)


def test_sentences_that_mean_the_same_lie_close():
    sentences = "A dog is herding the sheep.", "The collie rounds up the flock.", "Interest rates rose again."
    dog, collie, rates = load("embed/1", "Embed").predict_batch([job(sentence) for sentence in sentences])
    assert np.dot(dog, collie) > np.dot(dog, rates) + 0.2


def test_bad_item_fails_alone():
    model = load("embed/1", "Embed")
    binary, good, blank = model.predict_batch([job(b"\xff\xfe"), job("Hello"), job(" \n")])
    assert isinstance(binary, BadInput)
    assert isinstance(blank, BadInput)
    assert good == pytest.approx(embed_directly(["Hello"])[0], abs=1e-5)
    assert isinstance(*model.predict_batch([job("")]), BadInput)
