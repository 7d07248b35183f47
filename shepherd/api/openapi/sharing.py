"""What the routes that govern a shared pool take and give."""

from shepherd.api.openapi.parts import OWNER, SINCE, TOO_LARGE, UNTIL, Operation, content, option, reply
from shepherd.api.openapi.shapes import (
    COUNT,
    FLAG,
    MODEL,
    NUMBER,
    TEXT,
    TIME,
    about,
    between,
    many,
    matching,
    one_of,
    or_null,
    record,
)
from shepherd.service.disk import KINDS
from shepherd.service.operations import BY

_CLOSED = {"additionalProperties": False}
_ONE_OF_BY = f"(?:{'|'.join(BY)})"
_USAGE = record(
    "day",
    "hour",
    day=about(TIME, "Its start, in UTC. Only if `by` has it, as with `hour`."),
    hour=TIME,
    owner=about(or_null(TEXT), "Null for jobs without a token, or unless `by` has it."),
    model=about(or_null(TEXT), "Null unless `by` has it."),
    jobs=about(COUNT, "Those that ended in a run."),
    sheep_seconds=about(NUMBER, "Of all runs. Jobs that ran together divide the time."),
    input_tokens=about(COUNT, "As far as the model reports them."),
    output_tokens=COUNT,
)
_ENTRIES = many(
    record(
        kind=one_of(KINDS),
        name=about(TEXT, "For jobs and caches, the model."),
        bytes=or_null(COUNT),
        jobs=or_null(COUNT),
        needed_by=about(or_null(TEXT), "In words."),
        prunable=about(FLAG, "Whether any pruning would remove it."),
    )
)
_NOTES = about(many(TEXT), "What could not be seen or done, and why.")
_SIDE = record(
    version=TEXT,
    weight=between(1, 100),
    jobs=about(COUNT, "Its latest through the alias, up to 200. Those with bad input are left out."),
    failed=COUNT,
    run=about(or_null(record(p50=NUMBER, p95=NUMBER, p99=NUMBER)), "Seconds from the start to the end."),
)

SHARING = {
    "GET /v1/usage": Operation(
        "getUsage",
        "Read who has used what",
        {200: reply("The oldest first, and then the largest.", record(usage=many(_USAGE)))},
        [
            SINCE | {"description": "From the start of this hour. Default: 7 days before `until`."},
            UNTIL | {"description": "To the end of the hour that this cuts. Default: now."},
            option(
                "by",
                {**matching(f"{_ONE_OF_BY}(?:,{_ONE_OF_BY})*"), "default": "owner,model"},
                "What to divide it by.",
            ),
            OWNER,
            option("model", MODEL, "Only this model's."),
        ],
    ),
    "POST /v1/cancellations": Operation(
        "cancelAll",
        "Cancel the unfinished jobs and groups of an owner or a model",
        {
            200: reply(
                "How many matched, of those that the token controls.", record(jobs=COUNT, groups=COUNT)
            ),
            413: TOO_LARGE,
        },
        body=content(
            record("owner", "model", owner=TEXT, model=about(TEXT, "NAME or NAME:VERSION."))
            | {"minProperties": 1, **_CLOSED}
        ),
    ),
    "GET /v1/canaries": Operation(
        "listCanaries",
        "Compare each canary with its stable version",
        {
            200: reply(
                "Both sides' jobs since the canary began.",
                record(canaries=many(record(model=TEXT, alias=TEXT, since=TIME, stable=_SIDE, canary=_SIDE))),
            )
        },
    ),
    "GET /v1/disk": Operation(
        "getDisk",
        "Read what takes space",
        {
            200: reply(
                "All nodes' jobs, and this node's downloads.",
                record(node=TEXT, data_root=TEXT, free=COUNT, total=COUNT, entries=_ENTRIES, notes=_NOTES),
            )
        },
    ),
    "POST /v1/prunings": Operation(
        "prune",
        "Free what nothing needs",
        {
            200: reply("What went, or would.", record(dry_run=FLAG, freed=_ENTRIES, notes=_NOTES)),
            413: TOO_LARGE,
        },
        body=content(
            record(
                "older_than",
                "model",
                "dry_run",
                older_than=about(
                    {**NUMBER, "minimum": 0}, "Also jobs and groups that ended this many seconds ago."
                ),
                model=about(MODEL, "Only what is this model's."),
                dry_run=about(FLAG, "Answer as if it were done, and change nothing."),
            )
            | _CLOSED
        ),
    ),
}
