"""The lines of a batch's file, as a group's items."""

import codecs
import json
import re
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from typing import Any

from shepherd.api.gateway.python_models import MOST_STRINGS, is_base64
from shepherd.api.gateway.routes import CHAT, EMBEDDINGS, check_path
from shepherd.config.servers import HttpSettings
from shepherd.errors import Malformed
from shepherd.groups import Item
from shepherd.jobs import Reference, Target, params_text
from shepherd.names import fit_file_name, quoted
from shepherd.service.groups.lists import BadLine, as_input

MOST_LINES = 50_000
LONGEST_ID = 512
_MODEL = '{"model":'
_SURROGATE = re.compile("[\ud800-\udfff]")


class Lines:
    """One file's. `extra["lines"]` counts them."""

    def __init__(
        self, endpoint: str, server: Callable[[Target], HttpSettings | None], extra: dict[str, Any]
    ) -> None:
        self._endpoint = endpoint
        self._server = server
        self._extra = extra
        self._strings = 0

    def item(self, line: dict[str, Any], number: int) -> Item:
        """As far as that is known without its model. Its name makes `custom_id` unique."""
        name, body = line.get("custom_id"), line.get("body")
        if number > MOST_LINES:
            raise Malformed(f"A batch may have {MOST_LINES:,} requests. Split the file.")
        if not isinstance(name, str) or not 0 < len(name) <= LONGEST_ID:
            raise Malformed(f"`custom_id` must be text of 1 to {LONGEST_ID} characters.")
        if _SURROGATE.search(name):
            raise Malformed("`custom_id` holds half of a surrogate pair, which is not a character.")
        if line.get("method") != "POST":
            raise Malformed("`method` must be POST.")
        if line.get("url") != self._endpoint:
            raise Malformed(f"`url` must be the batch's endpoint, {self._endpoint}.")
        if not isinstance(body, dict) or not isinstance(model := body.get("model"), str):
            raise Malformed('`body` must be an object that names a model, such as {"model": "chat", ...}.')
        if body.get("stream"):
            raise Malformed("A request in a batch cannot have `stream`.")
        Reference.parse(model)
        self._extra["lines"] = number
        return Item(name, *as_input({"model": model, **body}), model=model)

    def fit(self, item: Item, route: tuple[Target, ...]) -> Sequence[Item]:
        """The items that it comes to on those versions, as a request to the gateway would."""
        server, note = self._server(route[-1]), {"custom_id": item.name}
        item, text = item._replace(name=fit_file_name(item.name)), str(item.content)
        if server is None and self._endpoint == EMBEDDINGS:
            return self._for_each_string(item, json.loads(text), note)
        if server is None and self._endpoint == CHAT:
            return [item._replace(options={"batch": note})]
        if server is None:
            raise Malformed(f"{route[-1]} is not an HTTP server, so it has only {CHAT} and {EMBEDDINGS}.")
        check_path(route[-1], server, self._endpoint)
        options, stop = {"batch": note, "path": self._endpoint}, len(_MODEL + json.dumps(item.model))
        if len(route) == 1:
            return [item._replace(options=options | {"model_at": (len(_MODEL), stop)})]
        name = json.dumps(server.served_name or item.model)  # Pre-processing gives other bytes.
        return [item._replace(content=_MODEL + name + text[stop:], options=options)]

    def _for_each_string(self, item: Item, body: dict[str, Any], note: dict[str, Any]) -> Sequence[Item]:
        given, encoding = body.pop("input", None), body.pop("encoding_format", None)
        texts = given if isinstance(given, list) else [given]
        if not 0 < len(texts) <= MOST_STRINGS or not all(isinstance(text, str) for text in texts):
            raise Malformed(f"For {quoted(body['model'])}, `input` must be 1 to {MOST_STRINGS} strings.")
        as_base64 = is_base64(encoding)
        self._strings += len(texts)
        if self._strings > MOST_LINES:
            raise Malformed(f"A batch may have {MOST_LINES:,} strings for Python models. Split the file.")
        del body["model"]
        params = params_text(json.dumps(body))
        options = {"batch": note | {"strings": len(texts), "base64": as_base64}}
        names = [f"{item.name}/{index}" for index in range(len(texts))] if texts[1:] else [item.name]
        return [
            Item(name, *as_input(text), params, item.model, options)
            for name, text in zip(names, texts, strict=True)
        ]


async def not_empty(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    empty = True
    async for chunk in chunks:
        empty = empty and not chunk.removeprefix(codecs.BOM_UTF8).strip()
        yield chunk
    if empty:
        raise BadLine(1, "The file has no requests.")
