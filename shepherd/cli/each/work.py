"""One file's way: recall what earlier runs did, submit, wait, and save."""

import errno
import hashlib
import stat
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from shepherd.cli.each.results import Entry, Journal, Results
from shepherd.cli.each.sources import Source
from shepherd.cli.each.tally import Failure, Tally
from shepherd.client import (
    Client,
    Group,
    Job,
    JobFailed,
    RequestFailed,
    ShepherdError,
    SubmitOptions,
    TransferFailed,
)
from shepherd.client.client import new_job_id
from shepherd.errors import Malformed
from shepherd.jobs import Reference
from shepherd.names import check_file_name, check_job_id

_SHARED = ("params", "priority", "timeout", "pool", "path")
"""Not `webhook`: its receiver expects jobs, and each job carries it."""

_POLL = 5.0
_CODES_OF_ONE_FILE = ("too_large", "upload_stalled", "unknown_job", "unknown_file", "not_found")
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EMFILE)


class RunGroup:
    """The group that a run's jobs form. It is made for the first of them, so an idle rerun makes none."""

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


class Stopped(Exception):
    """The run is ending."""


class Work:
    """What concerns one file is counted. What would fail every file is raised."""

    def __init__(
        self,
        client: Client,
        model: str,
        options: SubmitOptions,
        journal: Journal,
        results: Results,
        tally: Tally,
        group: RunGroup,
    ) -> None:
        self.stopping = threading.Event()
        self.waiting = ""
        """Why the job that was last heard of is queued."""
        self.revisions: set[str | None] = set(journal.recall("revisions") or ())
        """Those that made the results, in earlier runs too."""
        self._client = client
        self._written = model
        self._options = options
        self._journal = journal
        self._results = results
        self._tally = tally
        self._group = group
        self._pinning = threading.Lock()
        self._name, version, self._alias = Reference.parse(model)
        self.version: str | None = journal.recall("version") or version
        self.pinned = journal.recall("version") is not None
        """The version is in the journal, which it enters with the first group that is accepted."""

    def do(self, source: Source) -> None:
        try:
            self._do(source)
        except JobFailed as error:
            self._tally.fail(Failure(_shown(source.path), error.kind, error.message, error.job_id))
            if error.kind == "load":
                why = (error.traceback or error.message).rstrip()
                raise ShepherdError(f"The run was stopped, since the model does not load.\n{why}") from None
        except (RequestFailed, TransferFailed) as error:
            if isinstance(error, RequestFailed) and error.code not in _CODES_OF_ONE_FILE:
                raise
            self._tally.fail(Failure(_shown(source.path), "transfer", str(error)))
        except OSError as error:
            if error.errno in _DISK_ERRORS:
                raise
            own = error.filename in (None, str(source.path))
            what = "It cannot be read" if own else "Its result cannot be saved"
            self._tally.fail(Failure(_shown(source.path), "file", f"{what}: {error.strerror}."))

    def _do(self, source: Source) -> None:
        entry = self._compare(source.path, self._journal.entry(source.path, source.name))
        if self._results.has(entry):
            self._tally.succeed(earlier=True)
            return
        job = self._earlier_job(entry)
        # An older journal's first job came by an alias, and a rollback can have moved it.
        while job is None or self._await(job).version != self.version:
            self._results.remove(entry)
            entry = self._journal.write(entry._replace(job=new_job_id(), outputs=None))
            job = self._submit(source.path, entry)
        self._results.save(entry, job.check(), self._check_not_stopped)
        self._note_revision(job.info["revision"])
        self._journal.write(entry._replace(outputs=[file["name"] for file in job.outputs]))
        self._tally.succeed(earlier=False)

    def _note_revision(self, revision: str | None) -> None:
        if revision not in self.revisions:
            with self._pinning:
                self.revisions.add(revision)
                self._journal.remember("revisions", list(self.revisions))

    def _compare(self, path: Path, entry: Entry) -> Entry:
        """Forget the job and the results of a file whose bytes have changed. Being touched is no change."""
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a plain file")
        if (stamp := f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}") == entry.stamp:
            return entry
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(2**18):
                digest.update(block)
                self._check_not_stopped()
        if digest.hexdigest() == entry.digest:
            return self._journal.write(entry._replace(stamp=stamp))
        self._results.remove(entry)
        return Entry(entry.name, stamp, digest.hexdigest())

    def _earlier_job(self, entry: Entry) -> Job | None:
        if entry.job is None:
            return None
        try:
            job = self._client.job(entry.job)
        except RequestFailed as error:
            if error.code == "unknown_job":
                return None
            raise
        return None if job.state in ("failed", "cancelled") else job

    def _submit(self, path: Path, entry: Entry) -> Job:
        with self._pinning:
            self._check_not_stopped()
            if not self.pinned:
                version = self.version or self._stable_version()
                group = self._group.open(f"{self._name}:{version}" if version else self._written)
                (target,) = group.info["models"]
                self.version = Reference.parse(target).version
                self._journal.remember("version", self.version)
                self.pinned = True
        model, closed = f"{self._name}:{self.version}", None
        while True:
            group = self._group.open(model, instead_of=closed)
            options: SubmitOptions = {
                **self._options,
                "id": entry.job,
                "group": group.id,
                "name": _item_name(entry),
            }
            try:
                return self._client.submit(
                    model, path, wait=_POLL, on_bytes=self._check_not_stopped, **options
                )
            except RequestFailed as error:
                if error.code != "group_closed":
                    raise
            self._check_not_stopped()
            closed = group

    def _stable_version(self) -> str | None:
        """The group might get a canary. None if the alias is unset, or the token may not ask."""
        with suppress(RequestFailed):
            for model in self._client.request("GET", "/v1/models", patient=False).json("models")["models"]:
                if model["name"] == self._name and (shares := model["aliases"].get(self._alias)):
                    return str(next(iter(shares)))  # The stable one comes first.
        return None

    def _await(self, job: Job) -> Job:
        while not job.final:
            self._check_not_stopped()
            self.waiting = waiting["detail"] if (waiting := job.info["waiting"]) else self.waiting
            job.refresh(_POLL)
        self.waiting = ""
        return job

    def _check_not_stopped(self, *_: int) -> None:
        if self.stopping.is_set():
            raise Stopped


def _item_name(entry: Entry) -> str | None:
    """A file's name need not be text."""
    try:
        return check_file_name(entry.name)
    except Malformed:
        return entry.job


def _shown(path: Path) -> str:
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
