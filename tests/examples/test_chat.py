import json

import pytest

from shepherd.examples import FOLDER
from shepherd.runner.protocol import Cancel, Emitted, Run
from tests.examples.chatting import fetch_weights
from tests.runner.rig import order, runner_for

FRANCE = "What is the capital of France?"


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    with runner_for(folder, FOLDER / "chat/1", CHAT_WEIGHTS=str(fetch_weights())) as runner:
        assert runner.receive().max_in_flight == 8
        yield runner


def ask(chat, *questions, **params):
    """The answers, and the ticket of each piece in the order in which they came."""
    texts = [each if isinstance(each, str) else json.dumps(each) for each in questions]
    chat.send(Run([order(ticket, text, **params) for ticket, text in enumerate(texts, 1)]))
    answers, turns = [], []
    while len(answers) < len(questions):
        if isinstance(message := chat.receive(), Emitted):
            turns.append(message.ticket)
        else:
            answers += message.answers
    return [each.fault[:2] if each.fault else each.output.decode() for each in sorted(answers)], turns


def test_replies_are_written_together_and_each_is_what_it_would_be_alone(chat):
    questions = [FRANCE, "The sheep are in the meadow. " * 12 + "Which animal did I name?"]
    together, turns = ask(chat, *questions, max_tokens=8)
    assert together[0].startswith("The capital of France is Paris.")
    assert together == [ask(chat, question, max_tokens=8)[0][0] for question in questions]
    assert turns not in (sorted(turns), sorted(turns, reverse=True))


def test_a_chat_request_brings_its_history_and_its_settings(chat):
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "My dog is called Rex."}]},
        {"role": "assistant", "content": "That is a fine name."},
        {"role": "user", "content": "What is my dog called?"},
    ]
    request = {"model": "chat", "messages": messages, "max_tokens": 10}
    warm = [{**request, "temperature": 2, "seed": seed} for seed in (1, 1, 2)]
    (plain, first, again, other), turns = ask(chat, request, *warm)
    assert "Rex" in plain
    assert turns.count(1) <= 10
    assert first == again != other


def test_a_cancelled_reply_is_dropped_and_the_next_is_right(chat):
    chat.send(Run([order(9, "Tell me a long story.")]))
    chat.receive()
    chat.send(Cancel(9))
    while isinstance(message := chat.receive(), Emitted):
        pass
    assert message.answers[0].fault
    assert ask(chat, FRANCE, max_tokens=7)[0] == ["The capital of France is Paris."]


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        (" ", "nothing to answer"),
        ("🐑" * 2000, "too long"),
        ("baa " * 100_000, "too long"),
        ({"messages": "hello"}, "must be a list"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "text as `content`"),
        ({"messages": [{"role": "user", "content": "hello"}], "max_tokens": 0}, "`max_tokens` must be"),
    ],
    ids=range(6),
)
def test_a_bad_request_is_the_callers_fault(chat, question, cause):
    ((kind, message),), _ = ask(chat, question)
    assert (kind, cause in message) == ("input", True)
