"""What each route takes and gives, by tag, and by its name in `access.ROLES`."""

from shepherd.api.gateway.listings import PAGING
from shepherd.api.openapi.gateway import LISTED
from shepherd.api.openapi.groups import GROUPS
from shepherd.api.openapi.parts import (
    FILE,
    INPUTS,
    LIMIT,
    OWNER,
    RANGE,
    RESULT,
    SINCE,
    SUBMISSION,
    TAIL,
    TOO_LARGE,
    TOO_MANY,
    UNTIL,
    WAIT,
    Operation,
    content,
    header,
    option,
    problem,
    reply,
    with_headers,
)
from shepherd.api.openapi.shapes import (
    ANYTHING,
    COUNT,
    FLAG,
    ID,
    MODEL,
    MODEL_PARTS,
    PRIORITY,
    TEXT,
    about,
    many,
    matching,
    named,
    one_of,
    or_null,
    record,
)
from shepherd.api.openapi.sharing import SHARING
from shepherd.jobs import State
from shepherd.names import KEY, VERSION_NAME
from shepherd.service.activity import WINDOWS

_JOB = reply("The job.", named("Job"))
_SHEEP = reply("The sheep.", named("Sheep"))
_LOG = reply("The log.", TEXT, "text/plain")
_UNCHANGED = reply("The copy that `If-None-Match` names is current.")
_REFUSALS = {404: problem("There is no such model, version, alias or earlier job."), 413: TOO_LARGE}

_JOBS = {
    "POST /v1/jobs": Operation(
        "submitJob",
        "Queue a job",
        {
            **_REFUSALS,
            200: with_headers(
                reply("A repeat, or a job that ended within `wait`.", named("Job")), "Location"
            ),
            202: with_headers(reply("The job is committed, with its inputs.", named("Job")), "Location"),
            409: problem("Another request has that `id` or `name`, or the group is not open."),
            422: problem("No sheep could ever run it."),
            429: TOO_MANY,
        },
        SUBMISSION,
        INPUTS,
    ),
    "POST /v1/predict": Operation(
        "predict",
        "Queue a job, and wait for its result",
        {
            **{status: each for status, each in RESULT.items() if status not in (206, 416)},
            **_REFUSALS,
            200: with_headers(
                reply(
                    "The output named `output`; with `stream`, the job's events.",
                    ANYTHING,
                    "*/*",
                    "text/event-stream",
                ),
                "Shepherd-Job",
                "Shepherd-Model",
            ),
            409: problem("The job was cancelled, or another request has that `id`."),
            422: problem("The model refused its input, or no sheep could ever run it."),
        },
        [
            *SUBMISSION,
            option("stream", {**FLAG, "default": False}, "Answer with its events. Not with `wait`."),
        ],
        INPUTS,
    ),
    "GET /v1/jobs": Operation(
        "listJobs",
        "List jobs, newest first",
        {
            200: reply(
                "A page.",
                record(
                    jobs=many({"anyOf": [named("Job"), named("BriefJob")]}),
                    next=about(or_null(TEXT), "A `cursor`."),
                ),
            ),
            404: problem("There is no such group."),
        },
        [
            option("state", one_of(State), "Only those in this state."),
            option("model", matching(f"{MODEL_PARTS}(?::{VERSION_NAME.pattern})?"), "NAME or NAME:VERSION."),
            option("group", ID, "Only this group's items, from the last to the first. Not with `model`."),
            option("items", FLAG, "Off: no jobs of groups. On: only those."),
            OWNER,
            option("priority", PRIORITY, "Only those of this priority."),
            SINCE,
            UNTIL,
            LIMIT,
            option("cursor", matching(KEY.pattern), "The `next` of the page before."),
            option("files", {**FLAG, "default": True}, "Off: jobs come as `BriefJob`."),
        ],
    ),
    "GET /v1/jobs/{id}": Operation("getJob", "Read a job", {200: _JOB, 429: TOO_MANY}, [WAIT]),
    "GET /v1/jobs/{id}/result": Operation("getResult", "Fetch a job's result", RESULT, [WAIT, RANGE]),
    "GET /v1/jobs/{id}/inputs/{name}": Operation("getInput", "Fetch an input", FILE, [RANGE]),
    "GET /v1/jobs/{id}/outputs/{name}": Operation("getOutput", "Fetch an output", FILE, [RANGE]),
    "GET /v1/jobs/{id}/logs": Operation(
        "getJobLog",
        "Read what the model has printed for a job",
        {200: _LOG, 429: TOO_MANY},
        [TAIL, option("follow", {**FLAG, "default": False}, "Go on until the job ends.")],
    ),
    "GET /v1/jobs/{id}/events": Operation(
        "followJob",
        "Follow a job's events",
        {
            200: reply(
                "`state`, `progress`, `output` and `gap`, up to the final state.",
                ANYTHING,
                "text/event-stream",
            ),
            204: reply("The caller has had the final event."),
            429: TOO_MANY,
        },
        [header("Last-Event-ID", "Resume after this event.")],
    ),
    "POST /v1/jobs/{id}/cancel": Operation(
        "cancelJob", "Cancel a job", {200: _JOB, 409: problem("It has finished.")}
    ),
    "POST /v1/jobs/{id}/retry": Operation(
        "retryJob",
        "Queue a job again, for its version's present revision",
        {
            200: _JOB,
            409: problem("It has neither failed nor been cancelled."),
            422: problem("No sheep could run it any more."),
            429: TOO_MANY,
        },
    ),
    "DELETE /v1/jobs/{id}": Operation(
        "deleteJob",
        "Delete a job and its files",
        {204: reply("It is gone."), 409: problem("It is not final, or is a group's.")},
    ),
}

_TASKS = {
    "GET /v1/jobs/{id}/graphs": Operation(
        "getGraphs", "Read a task's graphs", {200: reply("The latest valid ones.", many(named("Graph")))}
    ),
    "GET /v1/jobs/{id}/out": Operation(
        "listOut",
        "List a task's out/, also while it runs",
        {
            200: reply(
                "The files.",
                record(
                    run=about(TEXT, "Changes with each attempt."), files=many(record(name=TEXT, size=COUNT))
                ),
            )
        },
    ),
    "GET /v1/jobs/{id}/out/{name}": Operation("getOutFile", "Fetch a file of a task's out/", FILE, [RANGE]),
}

_VERSIONS = {
    "GET /v1/models": Operation(
        "listModels",
        "List models",
        {
            200: reply(
                "All of them, in Shepherd's shape and in OpenAI's.",
                record(models=many(named("Model")), **LISTED),
            )
        },
        [option(name, TEXT, "Ignored: there is one page.") for name in PAGING],
    ),
    "POST /v1/deployments": Operation(
        "deploy",
        "Load a version, and then point an alias at it",
        {
            **_REFUSALS,
            200: reply("The alias has moved.", named("Deployment")),
            202: reply("`wait` ended first, and the deployment goes on.", named("Deployment")),
            409: problem("A canary has no stable version to stand beside."),
            422: problem("It did not load, failed its smoke test, or fits no sheep. Nothing has changed."),
            429: TOO_MANY,
        },
        [WAIT],
        {"required": True, **content(named("DeploymentRequest"))},
    ),
    "GET /v1/deployments": Operation(
        "listDeployments",
        "List deployments, newest first",
        {200: reply("The history.", record(deployments=many(named("Deployment"))))},
        [option("model", MODEL, "Only this model's."), LIMIT],
    ),
    "POST /v1/rollbacks": Operation(
        "rollBack",
        "Undo an alias's latest deployment",
        {
            **_REFUSALS,
            200: reply("The alias has moved, with its queued jobs.", named("Rollback")),
            409: problem("There is nothing to go back to, or it is not `version` that would be undone."),
        },
        body={"required": True, **content(named("RollbackRequest"))},
    ),
    "POST /v1/mirrors": Operation(
        "mirror",
        "Copy images to the fallback registry",
        {
            200: reply("`progress` and `image`, and then `end`.", ANYTHING, "text/event-stream"),
            409: problem("The node has no fallback."),
        },
        [option("versions", TEXT, "NAME:VERSION, or several with commas. Default: all that is deployed.")],
    ),
}

_FLOCK = {
    "GET /v1/sheep": Operation(
        "listSheep", "List sheep", {200: reply("Those of all nodes.", record(sheep=many(named("Sheep"))))}
    ),
    "GET /v1/sheep/{id}/logs": Operation("getSheepLog", "Read its runners' output", {200: _LOG}, [TAIL]),
    "POST /v1/sheep/{id}/drain": Operation("drainSheep", "Have a sheep take no more jobs", {200: _SHEEP}),
    "POST /v1/sheep/{id}/resume": Operation("resumeSheep", "Put a sheep back to work", {200: _SHEEP}),
    "GET /v1/activity": Operation(
        "getActivity",
        "Read what the flock has done lately",
        {200: reply("Each sheep's time, and each model's jobs.", named("Activity"))},
        [option("window", {"type": "integer", "enum": list(WINDOWS), "default": 300}, "Seconds.")],
    ),
}

_NODE = {
    "POST /v1/reload": Operation(
        "reload",
        "Apply the node's config file again",
        {
            200: reply("It is applied.", record(status=one_of(["reloaded"]), needs_restart=many(TEXT))),
            422: problem("The file is invalid, and nothing has changed."),
        },
    ),
    "GET /v1/whoami": Operation("whoAmI", "Describe the token", {200: reply("The caller.", named("Caller"))}),
    "GET /healthz": Operation(
        "checkAlive", "See that the node answers", {200: reply("It does.", record(status=one_of(["alive"])))}
    ),
    "GET /readyz": Operation(
        "checkReady",
        "See that it can accept jobs",
        {200: reply("It can.", record("warnings", status=one_of(["ready"]), warnings=many(TEXT)))},
    ),
    "GET /metrics": Operation(
        "getMetrics", "Scrape the metrics", {200: reply("In Prometheus's text format.", TEXT, "text/plain")}
    ),
    "GET /openapi.json": Operation(
        "getOpenApi", "Read this document", {200: reply("It.", {"type": "object"})}
    ),
    "GET /": Operation(
        "getDashboard", "Open the dashboard", {200: reply("The page.", TEXT, "text/html"), 304: _UNCHANGED}
    ),
    "GET /dashboard/{name}": Operation(
        "getDashboardFile",
        "Fetch one of the dashboard's files",
        {200: reply("The file.", TEXT, "text/css", "text/javascript", "image/svg+xml"), 304: _UNCHANGED},
    ),
}

OPERATIONS = {
    "jobs": _JOBS,
    "groups": GROUPS,
    "sharing": SHARING,
    "tasks": _TASKS,
    "versions": _VERSIONS,
    "flock": _FLOCK,
    "node": _NODE,
}
