"""Writes a batch's output file and error file, once its group has ended."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, NamedTuple, NoReturn

from shepherd import clock
from shepherd.api.gateway.batches.documents import end_of
from shepherd.api.gateway.bodies import LARGEST_JSON, QUICK
from shepherd.api.gateway.errors import Fault, Protocol
from shepherd.api.gateway.python_models import BadAnswer, Chat, Vectors, check_text, result_of
from shepherd.config.settings import MiB
from shepherd.config.units import format_size
from shepherd.documents import Document
from shepherd.errors import Malformed, NotFound
from shepherd.groups import Group, Stop
from shepherd.jobs import File, Job, State
from shepherd.names import new_key
from shepherd.service import Service
from shepherd.service.batches import Draft, Result
from shepherd.service.groups.lists import strict_json

_EXPIRED = {"code": "batch_expired", "message": "The batch expired before this request had finished."}
_CANCELLED = {"code": "batch_cancelled", "message": "This request was cancelled before it had finished."}
_USAGE = {
    "input_tokens": ("input_tokens", "prompt_tokens"),
    "output_tokens": ("output_tokens", "completion_tokens"),
    "cached_tokens": ("input_tokens_details.cached_tokens", "prompt_tokens_details.cached_tokens"),
    "reasoning_tokens": (
        "output_tokens_details.reasoning_tokens",
        "completion_tokens_details.reasoning_tokens",
    ),
}


class Reply(NamedTuple):
    status: int
    body: bytes
    job: str | None


class Line(NamedTuple):
    """Of the input file, with how its items have ended."""

    options: dict[str, Any]
    results: list[Result]


class Outputs:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._batches = service.batches

    async def keep_writing(self) -> NoReturn:
        await self._batches.keep_ending(self._finish)

    async def _finish(self, group_id: str) -> None:
        """After a crash, or an outage, it starts again. Only one try's files are ever committed."""
        with suppress(NotFound):  # It has been deleted.
            while True:
                group = await self._service.groups.get(group_id)
                if not group.final or end_of(group) or "errors" in group.template.extra:
                    return
                async with self._batches.draft() as output, self._batches.draft() as error:
                    end = await self._write(group, output, error)
                    await self._commit(group, {"output": output, "error": error}, end)

    async def _write(self, group: Group, output: Draft, error: Draft) -> Document:
        counts, usage = Counter(completed=0, failed=0), Counter[str]()
        held = {output: bytearray(), error: bytearray()}
        async with aclosing(self._lines(group)) as lines:
            async for line in lines:
                reply = await self._reply(line)
                arguments = line, reply, _EXPIRED if group.stopped is Stop.EXPIRED else _CANCELLED, usage
                quick = reply is None or len(reply.body) <= QUICK
                text = _as_line(*arguments) if quick else await asyncio.to_thread(_as_line, *arguments)
                draft = output if reply and reply.status == 200 else error
                counts["completed" if draft is output else "failed"] += 1
                held[draft] += text
                if len(held[draft]) > MiB:
                    await draft.append(bytes(held[draft]))
                    held[draft].clear()
                await asyncio.sleep(0)
        for draft, rest in held.items():
            await draft.append(bytes(rest))
        return {"of": group.finished_at, "counts": counts, "usage": _usage_document(usage)}

    async def _commit(self, group: Group, drafts: dict[str, Draft], end: Document) -> None:
        files = []
        for name, draft in drafts.items():
            if draft.size:
                await draft.store()
                lasts = group.template.extra["outputs_last"]
                files.append(draft.as_file(group.owner, "batch_output", f"{group.id}_{name}.jsonl", lasts))
                end[f"{name}_file_id"] = files[-1].id
        await self._batches.add_end(group, files, end | {"at": clock.now()})

    async def _lines(self, group: Group) -> AsyncGenerator[Line, None]:
        gathered: list[Result] = []
        async with aclosing(self._service.groups.results(group)) as pages:
            async for results in pages:
                for result in results:
                    options = json.loads(result.options or "{}")
                    gathered.append(result)
                    if len(gathered) >= options["batch"].get("strings", 1):
                        yield Line(options, gathered)
                        gathered = []

    async def _reply(self, line: Line) -> Reply | None:
        """What the gateway would have answered. None if it was cancelled."""
        job_id = line.results[0].job
        try:
            for result in line.results:
                if result.state == State.FAILED:
                    return await self._failure(result.job or "")
            if any(result.state != State.DONE for result in line.results):
                return None
            return Reply(200, await self._success(line), job_id)
        except (BadAnswer, Malformed, NotFound) as error:  # The last, for a file that the store has lost.
            return _as_reply(
                Fault(400 if isinstance(error, Malformed) else 500, error.code, str(error)), job_id
            )

    async def _success(self, line: Line) -> bytes:
        if sum(result.size or 0 for result in line.results) > LARGEST_JSON:
            raise BadAnswer(f"The result takes over {format_size(LARGEST_JSON)}. Fetch it from its job.")
        outputs = [(each.content_type or "", await self._output(each)) for each in line.results]
        if line.options.get("path"):
            return outputs[0][1]
        job, note = await self._job(line.results[0].job), line.options["batch"]
        if "strings" in note:
            vectors = Vectors(json.loads(job.params), note["base64"])
            return await asyncio.to_thread(vectors.answer, [job] * len(outputs), outputs)
        value = check_text(job, result_of(*outputs[0]))
        return outputs[0][1] if isinstance(value, dict) else json.dumps(Chat().whole(job, value)).encode()

    async def _output(self, result: Result) -> bytes:
        if result.data is not None or result.size is None:
            return bytes(result.data or b"")
        if result.key is not None:
            return await self._service.jobs.content(File("output", result.size, "", result.key))
        outputs = (await self._job(result.job)).outputs
        return b"".join(file.data or b"" for file in outputs if file.name == "output")

    async def _job(self, job_id: str | None) -> Job:
        return await self._service.jobs.get(job_id or "", contents=True)

    async def _failure(self, job_id: str) -> Reply:
        job = await self._job(job_id)
        if (answered := await self._service.streams.reply(job)) and not answered[0].ok:
            return Reply(answered[0].status, await self._service.jobs.content(answered[1]), job_id)
        return _as_reply(Fault.of_job(await self._service.gateway.culprit(job)), job_id)


def _as_reply(fault: Fault, job_id: str | None) -> Reply:
    return Reply(fault.status, json.dumps(fault.document(Protocol.OPENAI)).encode(), job_id)


def _as_line(line: Line, reply: Reply | None, if_none: Document, usage: Counter[str]) -> bytes:
    """In ASCII, so that no reader finds the end of a line inside one. Its tokens are added to `usage`."""
    head = {"id": f"batch_req_{new_key()}", "custom_id": line.options["batch"]["custom_id"]}
    if reply is None:
        return json.dumps(head | {"response": None, "error": if_none}).encode() + b"\n"

    def with_body(body: object) -> bytes:
        response = {"status_code": reply.status, "request_id": reply.job, "body": body}
        return json.dumps(head | {"response": response, "error": None}, allow_nan=False).encode() + b"\n"

    text = reply.body.decode(errors="replace")
    try:
        written = with_body(body := strict_json(text))
    except (ValueError, RecursionError):
        return with_body(text)
    for name, paths in _USAGE.items():
        usage[name] += next(filter(None, (_count_at(body, f"usage.{path}") for path in paths)), 0)
    return written


def _count_at(value: object, path: str) -> int:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value if type(value) is int and 0 <= value < 2**53 else 0


def _usage_document(usage: Counter[str]) -> Document:
    return {
        "input_tokens": usage["input_tokens"],
        "input_tokens_details": {"cached_tokens": usage["cached_tokens"]},
        "output_tokens": usage["output_tokens"],
        "output_tokens_details": {"reasoning_tokens": usage["reasoning_tokens"]},
        "total_tokens": usage["input_tokens"] + usage["output_tokens"],
    }
