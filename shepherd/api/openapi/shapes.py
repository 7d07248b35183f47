"""The JSON Schemas of the documents that the API sends and takes."""

from collections.abc import Iterable
from typing import Any

from shepherd.config.settings import Role
from shepherd.groups import SHOWN
from shepherd.jobs import DEFAULT_ALIAS, MAX_PRIORITY, MIN_PRIORITY, FailureKind, State
from shepherd.names import JOB_ID, MODEL_NAME, VERSION_NAME
from shepherd.scheduling import SheepState
from shepherd.service import DeploymentState

Schema = dict[str, Any]

ANYTHING: Schema = {}
TEXT: Schema = {"type": "string"}
FLAG: Schema = {"type": "boolean"}
NUMBER: Schema = {"type": "number"}
COUNT: Schema = {"type": "integer", "minimum": 0}
SHARE: Schema = {"type": "number", "minimum": 0, "maximum": 1}
TIME: Schema = {"type": "string", "format": "date-time"}
BYTES: Schema = {"type": "string", "format": "binary"}


def matching(pattern: str) -> Schema:
    return {"type": "string", "pattern": f"^{pattern}$"}


def between(least: int, most: int) -> Schema:
    return {"type": "integer", "minimum": least, "maximum": most}


def one_of(words: Iterable[str]) -> Schema:
    return {"type": "string", "enum": [str(word) for word in words]}


def named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def many(schema: Schema) -> Schema:
    return {"type": "array", "items": schema}


def by_name(schema: Schema) -> Schema:
    return {"type": "object", "additionalProperties": schema}


def or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def about(schema: Schema, description: str) -> Schema:
    return {**schema, "description": description}


def record(*optional: str, **fields: Schema) -> Schema:
    """It is left open, so that a generated client outlasts a field that a later release adds."""
    required = [name for name in fields if name not in optional]
    return {"type": "object", "properties": fields, "required": required}


MODEL_PARTS = MODEL_NAME.pattern.partition(r"\Z)")[2]
"""Without the lookahead for its length, which only Python can read."""
ID = matching(JOB_ID.pattern)
MODEL = {**matching(MODEL_PARTS), "maxLength": 255}
VERSION = matching(VERSION_NAME.pattern)
PRIORITY = between(MIN_PRIORITY, MAX_PRIORITY)
_ALIAS = {**VERSION, "default": DEFAULT_ALIAS}
_SHARES = about(by_name(between(1, 100)), "By version: its percentage of the jobs.")
_SPREAD = or_null(record(p50=NUMBER, p95=NUMBER, p99=NUMBER))

SCHEMAS: dict[str, Schema] = {
    "Group": record(
        id=ID,
        owner=about(or_null(TEXT), "The name of the token that submitted it."),
        state=about(one_of(SHOWN), "`done`: every item is final. `failed`: the list could not be read."),
        open=about(FLAG, "Whether items can be added."),
        models=about(many(TEXT), "Each NAME:VERSION that its items run on."),
        priority=PRIORITY,
        params={"type": "object"},
        **{"from": about(or_null(TEXT), "The prefix whose objects are its items.")},
        match=or_null(TEXT),
        to=about(or_null(TEXT), "The prefix to which its items' outputs are copied."),
        total=about(or_null(COUNT), "Its items, once that is known."),
        counts=record(**{str(state): COUNT for state in State}),
        eta=about(or_null(NUMBER), "Seconds until its end, at its recent pace."),
        error=or_null(TEXT),
        created_at=TIME,
        expires_at=or_null(TIME),
        finished_at=or_null(TIME),
    ),
    "Item": record(
        "name",
        "input",
        "params",
        "model",
        "from",
        "to",
        **{"from": about(TEXT, "In place of `input`: an object, as s3://BUCKET/KEY.")},
        to=about(TEXT, "In place of the group's."),
        name=about(TEXT, "Unique, and fit to name a file. Default: its number, from 1."),
        input=about(ANYTHING, "Text, or any other JSON value."),
        params=about({"type": "object"}, "Laid over the group's."),
        model=about(TEXT, "In place of the group's."),
    ),
    "ItemResult": record(
        name=TEXT,
        job=about(or_null(ID), "Null for an item that was cancelled before it became a job."),
        state=one_of(state for state in State if state.final),
        output=about(ANYTHING, "The value of a text or JSON result of up to 64 KiB; otherwise null."),
        url=about(or_null(TEXT), "Where the result of an item that is done is."),
        error=or_null(record(kind=one_of(FailureKind), message=TEXT)),
    ),
    "Job": record(
        id=ID,
        model=TEXT,
        version=TEXT,
        revision=about(or_null(TEXT), "The image's digest, or the hash of the folder's code that ran it."),
        state=one_of(State),
        owner=about(or_null(TEXT), "The name of the token that submitted it."),
        group=about(or_null(TEXT), "The id of the group that it belongs to."),
        name=about(or_null(TEXT), "Its name as an item of that group."),
        priority=PRIORITY,
        params={"type": "object"},
        after=about(or_null(TEXT), "The id of the job whose outputs it takes."),
        **{"from": about(or_null(TEXT), "The object that is its input.")},
        to=about(or_null(TEXT), "The prefix to which its outputs are copied."),
        snapshot=or_null(TEXT),
        attempts=about(COUNT, "The runs that were charged to it."),
        node=or_null(TEXT),
        sheep=or_null(TEXT),
        progress=about(or_null(SHARE), "While it runs: what the model last reported."),
        waiting=about(or_null(named("Waiting")), "Why a queued job has not started."),
        waited=about(
            or_null({"type": "object", "additionalProperties": NUMBER}),
            "For a finished job: its seconds in the queue, by reason.",
        ),
        inputs=many(named("File")),
        outputs=many(named("File")),
        error=or_null(named("Failure")),
        container=about(or_null(named("Container")), "How a task's container ended."),
        created_at=TIME,
        expires_at=or_null(TIME),
        started_at=or_null(TIME),
        finished_at=or_null(TIME),
        sheep_seconds=about(or_null(NUMBER), "Once it is final. Jobs that ran together divide the time."),
        history=about(many(named("Change")), "Oldest first."),
    ),
    "Waiting": record(
        reason=about(TEXT, "A word for programs."),
        detail=TEXT,
        position=about(or_null(COUNT), "About how many jobs of its version are ahead."),
        eta=about(or_null(NUMBER), "Seconds until it starts, if that can be told."),
    ),
    "File": record(name=TEXT, size=COUNT, content_type=TEXT),
    "Failure": record(kind=one_of(FailureKind), message=TEXT, traceback=or_null(TEXT)),
    "Container": record(
        exit_code=or_null({"type": "integer"}),
        oom_killed=FLAG,
        peak_memory=about(or_null(COUNT), "Bytes."),
        cpu_seconds=or_null(NUMBER),
    ),
    "Change": record(state=one_of(State), at=TIME, sheep=or_null(TEXT), reason=or_null(TEXT)),
    "Graph": record(
        name=TEXT,
        x_axis=TEXT,
        y_axis=TEXT,
        series=many(record(label=TEXT, x=many(NUMBER), y=many(or_null(NUMBER)))),
    ),
    "Model": record(name=TEXT, versions=many(TEXT), aliases=by_name(_SHARES), queued=COUNT),
    "Deployment": record(
        id=TEXT,
        model=TEXT,
        version=TEXT,
        digest=or_null(TEXT),
        alias=TEXT,
        weight=between(1, 100),
        smoke=or_null(TEXT),
        state=one_of(DeploymentState),
        reason=or_null(TEXT),
        log=or_null(TEXT),
        created_at=TIME,
    ),
    "DeploymentRequest": record(
        "alias",
        "weight",
        "smoke",
        model=MODEL,
        version=VERSION,
        alias=_ALIAS,
        weight=about({**between(1, 100), "default": 100}, "Under 100, it is a canary with that percentage."),
        smoke=about(ID, "An earlier job, whose inputs and parameters must succeed on the version."),
    )
    | {"additionalProperties": False},
    "RollbackRequest": record(
        "alias",
        "version",
        "dry_run",
        model=MODEL,
        alias=_ALIAS,
        version=about(matching(VERSION_NAME.pattern), "Undo only a deployment of this version."),
        dry_run=about(FLAG, "Answer as if it were done, and change nothing."),
    )
    | {"additionalProperties": False},
    "Rollback": record(model=TEXT, alias=TEXT, versions=_SHARES, undone=named("Deployment")),
    "Sheep": record(
        id=TEXT,
        node=TEXT,
        pool=TEXT,
        gpus=many(TEXT),
        state=one_of(SheepState),
        model=about(or_null(TEXT), "The NAME:VERSION that is awake."),
        parked=many(TEXT),
        loads=about(COUNT, "Cold starts."),
    ),
    "Caller": record(name=or_null(TEXT), role=one_of(Role), node=TEXT, version=about(TEXT, "Shepherd's.")),
    "Activity": record(
        now=about(NUMBER, "Unix time, as all moments here are."),
        since=about(NUMBER, "Nothing earlier is known."),
        window=COUNT,
        step=COUNT,
        silent=about(many(TEXT), "Nodes that did not answer, and are left out."),
        sheep=many(record(id=TEXT, node=TEXT, slices=many(named("Slice")))),
        models=many(named("ModelActivity")),
    ),
    "Slice": record(
        start=NUMBER,
        end=NUMBER,
        state=one_of(["empty", "loading", "stopping", "serving"]),
        model=or_null(TEXT),
        busy=SHARE,
    ),
    "ModelActivity": record(
        name=TEXT,
        queued=COUNT,
        oldest_queued=or_null(NUMBER),
        done=COUNT,
        failed=COUNT,
        latency=about(_SPREAD, "Seconds from acceptance to the end."),
        run=about(_SPREAD, "Seconds from the start to the end."),
        steps=many(record(done=COUNT, failed=COUNT, p50=or_null(NUMBER))),
    ),
    "Problem": record(
        "job",
        "deployment",
        "log",
        "error",
        title=TEXT,
        status=between(400, 599),
        code=about(TEXT, "Stable, for programs."),
        detail=about(TEXT, "What happened and what to do, for people."),
        job=named("Job"),
        deployment=named("Deployment"),
        log=or_null(TEXT),
        error=about({"type": "object"}, "For the list of models: the same, as OpenAI's client reads it."),
    ),
}
SCHEMAS["BriefJob"] = record(
    **{**SCHEMAS["Job"]["properties"], "inputs": {"type": "null"}, "outputs": {"type": "null"}},
    output_count=COUNT,
    output_size=about(or_null(COUNT), "Bytes; null past 64 outputs."),
)
