"""The group that a run's jobs form. It is made for the first of them, so an idle rerun makes none."""

import threading
from contextlib import suppress
from typing import Any

from shepherd.cli.each.journal import Journal
from shepherd.client import Client, Group, ShepherdError, SubmitOptions
from shepherd.client.client import new_job_id
from shepherd.names import check_job_id

_SHARED = ("params", "priority", "timeout", "pool", "path", "webhook")


class RunGroup:
    def __init__(self, client: Client, options: SubmitOptions, journal: Journal) -> None:
        self.current: Group | None = None
        self._client = client
        self._options: dict[str, Any] = {name: options.get(name) for name in _SHARED}
        self._journal = journal
        self._lock = threading.Lock()

    def open(self, model: str, *, instead_of: Group | None = None) -> Group:
        """A group closes after an hour with no new item, as when jobs are slow. Then another is made."""
        with self._lock:
            if self.current is instead_of:
                if instead_of is not None and instead_of.refresh().state == "cancelled":
                    raise ShepherdError(
                        f"The run was stopped, since its group `{instead_of.id}` was cancelled."
                    )
                self.close()
                self._journal.remember("group", group_id := new_job_id())
                self.current = self._client.submit_group(model, open=True, id=group_id, **self._options)
            assert self.current is not None
            return self.current

    def close(self) -> None:
        """Also that of a run that was killed. If this fails, the node closes it within the hour."""
        if group_id := self._journal.recall("group"):
            with suppress(ShepherdError):
                self._client.request("POST", f"/v1/groups/{check_job_id(group_id)}/close", patient=False)
                self._journal.remember("group", None)
