"""The two halves of `map`: any inputs become one group, and its results come back in their order."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from shepherd.client.group import AsyncGroup
from shepherd.client.records import ResultInfo
from shepherd.client.uploads import ItemsFile, Json
from shepherd.errors import ShepherdError
from shepherd.names import check_job_id

if TYPE_CHECKING:
    from shepherd.client.client import AsyncClient


async def submit_all(
    client: "AsyncClient",
    model: str,
    values: AsyncGenerator[Any, None],
    are_json: bool,
    options: Mapping[str, Any],
) -> AsyncGroup | None:
    """One list, if a list can hold them all. Bytes, files and long texts take a request each."""
    with ItemsFile(client._transport.wire) as written:
        async for value in values:
            # A list would send a JSON string as text.
            if isinstance(value, str) == are_json or not await written.add_if_short({"input": value}):
                break
        else:
            return await client.submit_group(model, written.rewound(), **options) if written.count else None
        group, number = await client.submit_group(model, open=True, **options), 0

        async def add(value: Any) -> None:
            nonlocal number
            number += 1
            query = {"group": group.id, "name": number, "id": None}
            await client._send("/v1/jobs", query, Json(value) if are_json else value)

        # If an earlier call with this id has sent them, the node checks that they are the same.
        for item in written.items():
            await add(item["input"])
    await add(value)
    async for value in values:
        await add(value)
    if (await group.close()).total != number:
        message = f"The id `{group.id}` is that of a group of {group.total} inputs, not {number}."
        raise ShepherdError(f"{message} Choose another.", code="id_in_use")
    return group


async def results_in_order(group: AsyncGroup) -> AsyncGenerator[ResultInfo, None]:
    """Of items that are named by their numbers. One that is retried meanwhile leaves a gap, until it ends."""
    given = 0
    while True:
        async with aclosing(group.results(raw=True)) as results:
            async for result in results:
                if (number := int(result["name"])) > given + 1:
                    break
                if number > given:
                    given = number
                    yield result
        if given == group.total:
            return
        ended_at = group.info["finished_at"]
        if (await group.refresh()).info["finished_at"] == ended_at:
            raise ShepherdError(f"Item {given + 1} of group `{group.id}` was deleted.", code="unknown_job")


async def content_of(client: "AsyncClient", group: AsyncGroup, result: ResultInfo) -> bytes:
    if result["job"] is None:
        message = f"Group `{group.id}` was cancelled before item {result['name']} could run."
        raise ShepherdError(message, code="job_cancelled")
    if result["output"] is not None:
        return str(result["output"]).encode()
    if (result["url"] or "").endswith("/result"):
        return (await client.request("GET", f"/v1/jobs/{check_job_id(result['job'])}/result")).content
    return await (await client.job(result["job"])).result()
