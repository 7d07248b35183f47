"""Chats through the gateway. A lost node may cost one its answer, but none may look whole unless it is."""

import hashlib
import json
from contextlib import suppress

from tests.chaos.client import Refused
from tests.chaos.orders import GATEWAY_MODEL

ROUTE = "/v1/chat/completions"
_END = b"data: [DONE]\n\n"


def chat_violation(job_id, request, streamed, result):
    """For a stream that ended in success. `result` is what is committed, or None if the job has none."""
    events = b"".join(event + b"\n\n" for event in streamed.split(b"\n\n") if event.startswith(b"data: "))
    if events != result:
        return f"the chat {job_id} gave {streamed[:600]}, and its result is {result!r:.600}"
    statement = json.loads(events.removeprefix(b"data: ").partition(b"\n")[0])
    if (statement["job"], statement["input"]) != (job_id, hashlib.sha256(request).hexdigest()):
        return f"the chat {job_id} was answered with {statement}"
    return None


async def chat(client, record, number):
    request = json.dumps({"model": GATEWAY_MODEL, "stream": True, "order": number}).encode()
    with suppress(Refused):
        while True:
            reply = await client.ask_gateway(ROUTE, request)
            if reply and reply.status == 200 and reply.body.endswith(_END):
                break
            if reply and (400 <= reply.status < 500 or b'"error"' not in reply.body):
                record.violate("stream", f"a chat ended with {reply.status} {reply.body[-600:]}")
                return
            record.counts["chats that were cut short, and sent again"] += 1
        job_id = reply.headers["Shepherd-Job"]
        result = await client.ask("GET", f"/v1/jobs/{job_id}/result", [200, 202, 409, 422, 424])
        committed = result.body if result.status == 200 else None
        if violation := chat_violation(job_id, request, reply.body, committed):
            record.violate("stream", violation)
        record.counts["chats through the gateway"] += 1
