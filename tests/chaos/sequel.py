"""A job that comes after an order's job. Its caller checks and deletes it, so the audit never meets one."""

import hashlib

from tests.chaos.orders import MODEL

PREFIX = "sequel-"


async def submit_sequel(client, story):
    query = f"model={MODEL}&id={PREFIX}{story.order.number}&after={story.job}"
    await client.ask("POST", f"/v1/jobs?{query}", [200, 202])


async def check_sequel(client, record, story):
    """Call this once the order's own job is final."""
    path = f"/v1/jobs/{PREFIX}{story.order.number}"
    while (reply := await client.ask("GET", f"{path}/result?wait=600", [200, 202, 424])).status == 202:
        pass
    earlier = await client.ask("GET", f"/v1/jobs/{story.job}/result", [200, 409, 422, 424])
    expected = hashlib.sha256(earlier.body).hexdigest() if earlier.status == 200 else "dependency"
    found = reply.json()["input"] if reply.status == 200 else reply.json()["job"]["error"]["kind"]
    if found != expected:
        record.violate("chain", f"{path} ended with {found}, and not {expected}: {story}")
    record.counts["chained jobs"] += 1
    await client.ask("DELETE", path, [204, 404])
