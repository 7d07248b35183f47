import pytest

from shepherd.runner import Job, try_model
from shepherd.runner.protocol import MAX_VALUE


def test_progress_is_sent_only_when_it_has_moved_and_never_fails_a_job():
    sent = []
    job = Job("j", 1, {}, {}, "", 7, sent.append)
    for fraction in (-1, *(step / 50_000 for step in range(50_000)), float("nan"), 1.2, float("inf")):
        job.progress(fraction)
    assert sent == [(7, step / 1000) for step in range(1001)]


@pytest.mark.parametrize(
    "value", [b"bytes", float("nan"), "\udc80", "x" * MAX_VALUE], ids=["bytes", "nan", "surrogate", "long"]
)
def test_what_cannot_be_emitted_says_so_to_the_model(value):
    with pytest.raises(ValueError, match="`emit` takes"):
        Job("j", 1, {}, {}, "", 7, print).emit(value)


def test_a_trial_shows_what_was_emitted(tmp_path):
    (tmp_path / "model.py").write_text(
        "from shepherd.runner import Model\n"
        "class Words(Model):\n"
        "    def predict(self, job):\n"
        "        job.progress(0.5)\n"
        "        for word in job.text().split(): job.emit(word)\n"
    )
    assert try_model(tmp_path, "dobrý den").emitted == ["dobrý", "den"]
