"""What the routes of groups take and give."""

from shepherd.api.group_routes import JSON_LINES, OPTIONS
from shepherd.api.openapi.parts import (
    LIMIT,
    SUBMISSION,
    TOO_LARGE,
    TOO_MANY,
    WAIT,
    Operation,
    content,
    option,
    problem,
    reply,
    with_headers,
)
from shepherd.api.openapi.shapes import (
    COUNT,
    FLAG,
    ID,
    TEXT,
    about,
    many,
    matching,
    named,
    one_of,
    or_null,
    record,
)
from shepherd.groups import SHOWN
from shepherd.jobs import FailureKind, State
from shepherd.names import KEY

_GROUP = reply("The group.", named("Group"))
_AS_FOR_GROUPS = {
    "model": "For the items that name none. An alias is resolved once.",
    "id": "Your name for the group, which makes the request safe to repeat.",
    "expires": "What has not finished after this many seconds is cancelled.",
    "webhook": "A URL under `webhooks.allow`, to tell of each end of the group.",
    "from": "With no body: a prefix under `references.read`. Each object there is an item.",
    "to": "A prefix under `references.write`. An item's outputs are in NAME/ there before it is done.",
}
_CAUSE = record(
    kind=one_of(FailureKind),
    message=about(TEXT, "The first one's."),
    count=COUNT,
    examples=many(record(name=TEXT, job=ID)),
)

GROUPS = {
    "POST /v1/groups": Operation(
        "submitGroup",
        "Queue a list of items as one group",
        {
            200: with_headers(reply("A repeat.", named("Group")), "Location"),
            202: with_headers(reply("The group is committed, with its list.", named("Group")), "Location"),
            404: problem("There is no such model, version or alias."),
            409: problem("Another request has that `id`."),
            413: TOO_LARGE,
            422: problem("No sheep could ever run it."),
            429: TOO_MANY,
        },
        [
            *(
                each | {"description": _AS_FOR_GROUPS.get(each["name"], each["description"])}
                for each in SUBMISSION
                if each["name"] in OPTIONS
            ),
            option("match", TEXT, "Only the objects whose keys below `from` fit this, such as *.wav."),
            option("open", {**FLAG, "default": False}, "With no body: items are added as jobs."),
        ],
        {"description": "JSON Lines, an item a line.", **content(named("Item"), JSON_LINES)},
    ),
    "GET /v1/groups": Operation(
        "listGroups",
        "List groups, newest first",
        {
            200: reply(
                "A page.", record(groups=many(named("Group")), next=about(or_null(TEXT), "A `cursor`."))
            )
        },
        [
            option("state", one_of(SHOWN), "Only those in this state."),
            LIMIT,
            option("cursor", matching(KEY.pattern), "The `next` of the page before."),
        ],
    ),
    "GET /v1/groups/{id}": Operation("getGroup", "Read a group", {200: _GROUP, 429: TOO_MANY}, [WAIT]),
    "GET /v1/groups/{id}/results": Operation(
        "getGroupResults",
        "Read the items that are final, in the list's order",
        {200: reply("JSON Lines, an item a line.", named("ItemResult"), JSON_LINES)},
        [
            option("state", one_of(state for state in State if state.final), "Only those in this state."),
            option("raw", {**FLAG, "default": False}, "A JSON result is given as its text."),
        ],
    ),
    "GET /v1/groups/{id}/failures": Operation(
        "getGroupFailures",
        "Read why items have failed",
        {
            200: reply(
                "The commonest causes first.",
                record(failed=COUNT, examined=about(COUNT, "The first of them."), causes=many(_CAUSE)),
            )
        },
    ),
    "POST /v1/groups/{id}/close": Operation(
        "closeGroup",
        "Say that an open group has all its items",
        {200: _GROUP, 409: problem("It is being listed.")},
    ),
    "POST /v1/groups/{id}/cancel": Operation(
        "cancelGroup", "Cancel the items that are not final", {200: _GROUP, 409: problem("It has finished.")}
    ),
    "POST /v1/groups/{id}/retry": Operation(
        "retryGroup",
        "Queue the failed and cancelled items again",
        {200: _GROUP, 422: problem("No sheep could run it any more."), 429: TOO_MANY},
    ),
    "DELETE /v1/groups/{id}": Operation(
        "deleteGroup",
        "Delete a group, with its jobs and their files",
        {204: reply("It is gone."), 409: problem("It is not final.")},
    ),
}
