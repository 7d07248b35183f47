"""Makes groups, and gives them their items: a whole list, or one job at a time."""

import asyncio
import json
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from shepherd import clock
from shepherd.config.settings import KiB
from shepherd.errors import (
    Conflict,
    Forbidden,
    Malformed,
    NotFound,
    QueueFull,
    TooLarge,
    Unavailable,
    Unschedulable,
)
from shepherd.groups import MOST_ITEMS, Group, GroupState, Intake, Item, Template
from shepherd.jobs import NO_OPTIONS, Job, Reference, Target, params_text
from shepherd.ledger import Ledger
from shepherd.ledger.database import AT_ONCE
from shepherd.ledger.groups.changes import Refusal
from shepherd.names import new_key, quoted
from shepherd.service.admission import Admission
from shepherd.service.groups.groups import Groups, no_such_group
from shepherd.service.groups.listings import Listings
from shepherd.service.groups.lists import BadLine, ListReader, ToItem, plain_item
from shepherd.service.submission import Request, Submissions, Submitted, fingerprint
from shepherd.service.uploads import Body, too_large

MOST_MODELS = 100
IN_LIST = 64 * KiB
"""An input of up to this many characters stays in the ledger, with its list."""
_PAGE = 256 * KiB
_CHUNK = 64 * KiB
_REFUSALS = (Malformed, NotFound, QueueFull, Unavailable, Unschedulable)

Fit = Callable[[Item, tuple[Target, ...]], Sequence[Item]]
"""The items that a line comes to, once its versions are known. It raises `Malformed` for a bad one."""


class NewGroup(NamedTuple):
    request: Request
    """As for one of its jobs, but `id`, `expires` and the webhook are the group's. `written` may be empty."""
    kind: str = ""
    extra: Mapping[str, Any] = MappingProxyType({})
    """It is stored with the last of the list, so whoever reads the lines may still add to it."""


class Intakes:
    def __init__(
        self,
        ledger: Ledger,
        submissions: Submissions,
        groups: Groups,
        listings: Listings,
        admission: Admission,
        scratch: Path,
    ) -> None:
        self._ledger = ledger
        self._submissions = submissions
        self._uploads = submissions.uploads
        self._groups = groups
        self._listings = listings
        self._admission = admission
        self._scratch = scratch

    async def from_list(
        self,
        new: NewGroup,
        chunks: AsyncIterable[bytes],
        to_item: ToItem | None = None,
        fit: Fit | None = None,
    ) -> tuple[Group, bool]:
        """Store the whole list, and only then let it run. Say whether the group is new, or a repeat."""
        request, key = new.request, new_key()

        def check(source: str | None, destination: str | None) -> None:
            self._submissions.check_references(
                request.owner, source, destination or request.options.destination
            )

        reader = ListReader(
            to_item or partial(plain_item, request.params, check), self._scratch / f"names-{key}"
        )
        try:
            if earlier := await self._earlier(request):
                async for _ in _read(reader, chunks, request.params):
                    pass
                return _repeated(earlier, _fingerprint(new, reader.hash.hexdigest())), False
            with self._arriving(group := await self._draft(new, key)):
                group, rest = await self._store(request, group, _read(reader, chunks, request.params), fit)
                mark = _fingerprint(new, reader.hash.hexdigest())
                return await self._start(group._replace(fingerprint=mark), rest)
        finally:
            self._uploads.tasks.create_task(asyncio.to_thread(reader.close))

    async def from_prefix(self, request: Request, prefix: str, match: str | None) -> tuple[Group, bool]:
        """An item for each object. They are listed, and begin to run, after this has returned."""
        if not request.written:
            raise Malformed("Say which model should run the objects: add `?model=NAME`.")
        self._submissions.check_references(request.owner, prefix, request.options.destination)
        new = NewGroup(request, extra={"from": prefix, "match": match})
        made = await self.without_list(new, Intake.LISTING)
        self._listings.wake()
        return made

    async def failed(self, new: NewGroup, error: str) -> Group:
        """A group that only records why its list could not be read."""
        return (await self._start((await self._draft(new, new_key()))._replace(error=error), []))[0]

    async def without_list(self, new: NewGroup, intake: Intake) -> tuple[Group, bool]:
        """A group whose items are yet to be added, or listed."""
        mark = _fingerprint(new, intake)
        if earlier := await self._earlier(new.request):
            return _repeated(earlier, mark), False
        group = await self._draft(new, new_key())
        return await self._start(group._replace(intake=intake, fingerprint=mark), [])

    async def add(self, group: Group, request: Request, body: Body, wait: float) -> Submitted:
        """Add an item to an open group. To send one again, with its name or its id, changes nothing."""
        if wait:
            self._admission.check_waiter()
        request, limit = self._as_item(group, request), self._admission.limits.queued_jobs
        # With an id it gets a fingerprint, which tells a repeat from another item of the same name.
        async with self._submissions.prepared(request._replace(id=request.id or "item"), body) as chain:
            sent = chain[-1]._replace(id=request.id or chain[-1].key, name=request.name)
            job = await self._ledger.groups.add(group, [*chain[:-1], sent], request.written, limit)
        if not (is_new := isinstance(job, Job) and job.key == sent.key):
            await self._groups.sweeper.discard(sent.folders | {sent.key})
        if not isinstance(job, Job):
            raise self._refusal(group, job)
        if not is_new:
            _check_repeat(group, sent, job)
        if wait:
            with self._ledger.watch(job.id) as watch:
                job = await watch.wait(await self._ledger.find(job.id, contents=True) or job, wait)
        return Submitted(job, is_new)

    def _as_item(self, group: Group, request: Request) -> Request:
        """What the request leaves out is the group's."""
        template = group.template
        if not (written := request.written or template.model):
            raise Malformed(f"Group `{group.id}` has no model of its own, so add `?model=NAME`.")
        route = template.routes.get(written)
        if route is None and len(template.routes) >= MOST_MODELS:
            raise TooLarge(f"A group may name {MOST_MODELS} models.")
        given = {name: value for name, value in request.options._asdict().items() if value}
        return request._replace(
            model=Reference.parse(written),
            written=written,
            params=template.params if request.params == "{}" else _merged(template.params, request.params),
            priority=request.priority or template.priority,
            timeout=request.timeout or template.timeout,
            pin=request.pin if any(request.pin) else template.pin,
            options=template.options._replace(**given),
            chosen=(route[-1], self._ledger.aliases.epoch) if route else None,
        )

    def _refusal(self, group: Group, why: Refusal | None) -> Exception:
        match why:
            case Refusal.CLOSED:
                return Conflict(f"Group `{group.id}` is not open, so it takes no items.", code="group_closed")
            case Refusal.TOO_MANY:
                return TooLarge(f"A group may hold {MOST_ITEMS:,} items.")
            case Refusal.QUEUE_FULL:
                return self._admission.full(group.owner)
        return no_such_group(group.id)

    async def _earlier(self, request: Request) -> Group | None:
        """The group that has the request's id. A deleted one gives it up with its last job."""
        group = await self._ledger.groups.find(request.id) if request.id else None
        if group is not None and group.state is GroupState.DELETED:
            await self._groups.purged(group)
            return await self._ledger.groups.find(group.id)
        return group

    async def _draft(self, new: NewGroup, key: str) -> Group:
        """All that can be refused without the list is refused before its upload."""
        request, now = new.request, clock.now()
        self._admission.check_open()
        await self._admission.check_room_for_group(request.owner)
        self._admission.permit(request.owner, None, request.priority)
        options = request.options._replace(webhook=None)
        template = Template(
            request.written or None,
            {request.written: await self._route(request, request.written)} if request.written else {},
            self._admission.limits.queued_jobs,
            request.params,
            request.priority,
            request.timeout,
            request.pin,
            NO_OPTIONS if options == NO_OPTIONS else options,
            self._submissions.webhook(request.options),
            new.extra,
        )
        expires_at = None if request.expires is None else now + request.expires
        return Group(key, request.id or key, new.kind, request.owner, now, template, None, expires_at)

    async def _route(
        self, request: Request, model: str, own: Mapping[str, Any] | None = None
    ) -> tuple[Target, ...]:
        options = request.options._replace(**own or {})
        plan = await self._submissions.plan(request._replace(model=Reference.parse(model), options=options))
        return *(step.target for step in plan.steps), plan.target

    @contextmanager
    def _arriving(self, group: Group) -> Iterator[None]:
        """What was stored of a group that has not started when the block ends is removed."""
        self._uploads.under_way.add(group.key)
        try:
            yield
        finally:
            self._uploads.under_way.discard(group.key)
            self._uploads.tasks.create_task(self._discard(group))

    async def _discard(self, group: Group) -> None:
        with suppress(Unavailable):  # Then it is given up when it has been idle for long enough.
            if await self._ledger.groups.give_up(group):
                await self._groups.purged(group)
            await self._groups.sweeper.discard({group.key})

    async def _store(
        self,
        request: Request,
        group: Group,
        parts: AsyncIterator[tuple[list[Item], list[int]]],
        fit: Fit | None,
    ) -> tuple[Group, list[Item]]:
        """All but the last page, which is returned. The group comes back with all its routes."""
        routes = dict(group.template.routes)
        checked: set[tuple[str, object]] = {(model, None) for model in routes}
        pages, size = [list[Item]()], 0
        async for items, lines in parts:
            for item, line in zip(items, lines, strict=True):
                way = (item.model or request.written, item.options and item.options.get("path"))
                if way not in checked:
                    routes.setdefault(way[0], await self._route_of_line(request, item, line, len(checked)))
                    checked.add(way)
                for each in _fitted(fit, item, routes[way[0]], line) if fit else (item,):
                    length = len(each.content) if isinstance(each.content, str) else 0
                    if length > IN_LIST or 4 * length > self._admission.limits.input_size:
                        each = await self._put_aside(group, each, line)
                    if len(pages[-1]) == AT_ONCE or size > _PAGE:
                        pages.append([])
                        size = 0
                    pages[-1].append(each)
                    size += min(length, IN_LIST) + len(each.params or "")
            group, pages = await self._store_pages(group, pages[:-1]), pages[-1:]
        return group._replace(template=group.template._replace(routes=routes)), pages[0]

    async def _store_pages(self, group: Group, pages: Sequence[Sequence[Item]]) -> Group:
        self._admission.check_open()
        if pages and not await self._ledger.groups.store_pages(group, pages):
            raise _given_up()
        return group._replace(listed=group.listed + sum(map(len, pages)))

    async def _route_of_line(self, request: Request, item: Item, line: int, known: int) -> tuple[Target, ...]:
        if not (model := item.model or request.written):
            raise BadLine(line, "It names no `model`, and neither does the request: add `?model=NAME`.")
        if known >= MOST_MODELS:
            raise BadLine(line, f"A group may name {MOST_MODELS} models.")
        try:
            return await self._route(request, model, item.options)
        except (Malformed, NotFound, Unschedulable) as error:
            raise BadLine(line, str(error)) from None
        except Forbidden as error:
            raise Forbidden(f"Line {line}: {error}", code=error.code) from None

    async def _put_aside(self, group: Group, item: Item, line: int) -> Item:
        data = str(item.content).encode()
        if len(data) > self._admission.limits.input_size:
            raise BadLine(line, str(too_large(self._admission.limits.input_size)))
        if len(data) <= IN_LIST:
            return item
        await self._uploads.store.put(key := f"{group.key}/inputs/{new_key()}", data)
        return item._replace(content=(key, len(data)))

    async def _start(self, group: Group, rest: Sequence[Item]) -> tuple[Group, bool]:
        if (holder := await self._ledger.groups.start(group, rest)) is None:
            raise _given_up()
        if holder.key != group.key:
            return _repeated(holder, group.fingerprint), False
        with suppress(Unavailable):  # It is committed, and its caller must not take it for refused.
            return await self._ledger.groups.find(group.id) or holder, True
        return holder, True


async def _read(
    reader: ListReader, chunks: AsyncIterable[bytes], params: str
) -> AsyncIterator[tuple[list[Item], list[int]]]:
    """In a thread, and so little at once that its items take little memory. Each may repeat `params`."""
    size = _CHUNK // (1 + len(params) // KiB)
    async for chunk in chunks:
        for start in range(0, len(chunk), size):
            yield await asyncio.to_thread(reader.read, chunk[start : start + size])
    yield await asyncio.to_thread(reader.read, b"", last=True)


def _fitted(fit: Fit, item: Item, route: tuple[Target, ...], line: int) -> Sequence[Item]:
    try:
        return fit(item, route)
    except (Malformed, TooLarge) as error:
        raise BadLine(line, str(error)) from None


def _merged(*params: str) -> str:
    return params_text(
        json.dumps({name: value for each in params for name, value in json.loads(each).items()})
    )


def _fingerprint(new: NewGroup, items: str) -> str:
    return fingerprint(new.request, json.dumps([items, new.kind, dict(new.extra)], sort_keys=True))


def _check_repeat(group: Group, sent: Job, earlier: Job) -> None:
    if (earlier.fingerprint, earlier.group) == (sent.fingerprint, group.id) and sent.name in (
        None,
        earlier.name,
    ):
        return
    if earlier.id == sent.id:
        raise Conflict(f"The id `{earlier.id}` is that of another job. Choose another.", code="id_in_use")
    raise Conflict(
        f"Group `{group.id}` has another item named {quoted(earlier.name or '')}.", code="name_in_use"
    )


def _repeated(group: Group, mark: str | None) -> Group:
    if group.state is GroupState.DELETED:
        raise Conflict(f"The last group `{group.id}` is still being deleted. Try later.", code="id_in_use")
    if group.fingerprint != mark:
        raise Conflict(
            f"The id `{group.id}` is that of a group with another model, options or list. Choose another.",
            code="id_in_use",
        )
    return group


def _given_up() -> Malformed:
    return Malformed("The list brought no items for an hour, and was given up.", code="upload_stalled")
