"""Checks what a job says while it runs: its stream, and its log."""

import json
import re

from tests.chaos.record import FINAL, Sighting


def read_stream(body):
    """The job as its last event shows it, and the pieces of the last run that sent any."""
    job, run, pieces = None, None, []
    for block in body.decode().split("\n\n"):
        fields = dict(line.split(": ", 1) for line in block.splitlines() if not line.startswith(":"))
        if fields.get("event") == "output":
            if run != (run := fields["id"].rpartition(".")[0]):
                pieces = []
            pieces.append(json.loads(fields["data"]))
        if "event" in fields:
            job = json.loads(fields["data"]) if fields["event"] == "state" else None
    return job, "".join(pieces).encode()


def stream_violation(job, pieces, result):
    """`result` is what is committed, or None if the job has none."""
    if job is None or job["state"] not in FINAL:
        return f"a stream ended, unbroken, with {job}"
    if (job["state"] == "done") != (result is not None):
        return f"the stream of {job['id']} ended as {job['state']}, and its result is {result!r:.100}"
    if result is not None and pieces != result:
        return f"the stream of {job['id']} gave {pieces[:300]}, and its result is {result[:300]}"
    return None


def log_violation(job_id, nonce, log):
    """`nonce` is that of the run that gave the result, if one did."""
    if others := set(re.findall(r"(?:began|ended) (\S+) [0-9a-f]{16}", log)) - {job_id}:
        return f"the log of {job_id} holds lines of {sorted(others)}"
    if nonce and not all(f"{verb} {job_id} {nonce}\n" in log for verb in ("began", "ended")):
        return f"the log of {job_id} lacks lines of its run {nonce}: {log[:300]!r}"
    return None


async def check_stream(client, record, body):
    """Return what the stream said of the job's end. Nobody may retry the job meanwhile."""
    job, pieces = read_stream(body)
    reply = job and await client.ask("GET", f"/v1/jobs/{job['id']}/result", [200, 202, 409, 422, 424])
    if violation := stream_violation(job, pieces, reply.body if reply and reply.status == 200 else None):
        record.violate("stream", violation)
        return None
    record.counts[f"streams that ended as {job['state']}"] += 1
    return Sighting.of(job)


async def check_log(client, record, sighting):
    log = (await client.ask("GET", f"/v1/jobs/{sighting.job}/logs", [200])).body.decode()
    if violation := log_violation(sighting.job, sighting.nonce, log):
        record.violate("log", violation)
    record.counts["logs checked"] += 1
