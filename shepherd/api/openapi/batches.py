"""What OpenAI's Files and Batches take and give here."""

from shepherd.api.gateway.batches.documents import STATUSES
from shepherd.api.gateway.batches.routes import ENDPOINTS, LONGEST, MOST_BATCHES, MOST_FILES, PURPOSES
from shepherd.api.openapi.parts import Operation, content, option, reply
from shepherd.api.openapi.shapes import (
    BYTES,
    COUNT,
    FLAG,
    ID,
    TEXT,
    Schema,
    about,
    between,
    by_name,
    many,
    one_of,
    or_null,
    record,
)

_SECONDS = between(1, LONGEST)
_AFTER = option("after", TEXT, "The `last_id` of the page before.")
_FILE = record(
    id=TEXT,
    object=one_of(["file"]),
    bytes=COUNT,
    created_at=COUNT,
    expires_at=COUNT,
    filename=TEXT,
    purpose=one_of(PURPOSES),
    status=one_of(["processed"]),
)
_ASKED = {
    "input_file_id": TEXT,
    "endpoint": one_of(ENDPOINTS),
    "completion_window": about(TEXT, "24h, or any other time of up to 30d."),
    "metadata": or_null(by_name(TEXT)),
}
_ERROR = record(code=TEXT, message=TEXT, param=or_null(TEXT), line=COUNT)
_USAGE = record(
    input_tokens=COUNT,
    input_tokens_details=record(cached_tokens=COUNT),
    output_tokens=COUNT,
    output_tokens_details=record(reasoning_tokens=COUNT),
    total_tokens=COUNT,
)
_BATCH = record(
    id=about(ID, "Also that of its group."),
    object=one_of(["batch"]),
    **_ASKED,
    model=about(or_null(TEXT), "Null if its lines name several."),
    status=one_of(STATUSES),
    errors=or_null(record(object=one_of(["list"]), data=many(_ERROR))),
    output_file_id=or_null(TEXT),
    error_file_id=or_null(TEXT),
    request_counts=record(total=COUNT, completed=COUNT, failed=COUNT),
    usage=or_null(_USAGE),
    created_at=COUNT,
    **{f"{name}_at": or_null(COUNT) for name in ("expires", *STATUSES)},
)
_EXPIRY = {"expires_after[anchor]": one_of(["created_at"]), "expires_after[seconds]": _SECONDS}
_FORM = record(*_EXPIRY, file=BYTES, purpose=one_of(["batch"]), **_EXPIRY)
_REQUEST = record(
    "metadata",
    "output_expires_after",
    **_ASKED,
    output_expires_after=record(anchor=one_of(["created_at"]), seconds=_SECONDS),
)


def _page(entry: Schema) -> Schema:
    ids = {"first_id": or_null(TEXT), "last_id": or_null(TEXT)}
    return reply("A page.", record(object=one_of(["list"]), data=many(entry), **ids, has_more=FLAG))


BATCHES = {
    "POST /v1/files": Operation(
        "uploadFile",
        "Store a batch's input file",
        {200: reply("It is committed.", _FILE)},
        body={"required": True, **content(_FORM, "multipart/form-data")},
    ),
    "GET /v1/files": Operation(
        "listFiles",
        "List the files of batches",
        {200: _page(_FILE)},
        [
            _AFTER,
            option("limit", {**between(1, MOST_FILES), "default": MOST_FILES}, "How many at most."),
            option("order", {**one_of(["asc", "desc"]), "default": "desc"}, "By their age."),
            option("purpose", TEXT, "Only those with this purpose."),
        ],
    ),
    "GET /v1/files/{id}": Operation("getFile", "Describe a file", {200: reply("It.", _FILE)}),
    "GET /v1/files/{id}/content": Operation(
        "getFileContent", "Read a file", {200: reply("JSON Lines.", BYTES, "application/jsonl")}
    ),
    "DELETE /v1/files/{id}": Operation(
        "deleteFile",
        "Delete a file",
        {200: reply("It is gone.", record(id=TEXT, object=one_of(["file"]), deleted=FLAG))},
    ),
    "POST /v1/batches": Operation(
        "createBatch",
        "Run the requests in a file as one group",
        {200: reply("It is committed: as `in_progress`, or as `failed` for a bad line.", _BATCH)},
        body={"required": True, **content(_REQUEST)},
    ),
    "GET /v1/batches": Operation(
        "listBatches",
        "List batches, newest first",
        {200: _page(_BATCH)},
        [_AFTER, option("limit", {**between(1, MOST_BATCHES), "default": 20}, "How many at most.")],
    ),
    "GET /v1/batches/{id}": Operation("getBatch", "Read a batch", {200: reply("It.", _BATCH)}),
    "POST /v1/batches/{id}/cancel": Operation(
        "cancelBatch", "Cancel the requests that have not finished", {200: reply("It.", _BATCH)}
    ),
}
