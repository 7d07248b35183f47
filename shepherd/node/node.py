"""One `shepherd serve`: its parts, in the order in which they start."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from aiohttp import web

from shepherd import clock
from shepherd.api import make_server
from shepherd.api.gateway.batches.outputs import Outputs
from shepherd.catalog import Catalog
from shepherd.config.reloading import reloaded
from shepherd.config.settings import Settings
from shepherd.errors import ConfigError, Unavailable
from shepherd.images import Engine, open_images
from shepherd.jobs import Target
from shepherd.ledger import open_ledger
from shepherd.node.data_root import DataRoot
from shepherd.service import Service
from shepherd.service.activity import Activity
from shepherd.service.admission import Admission
from shepherd.service.batches import Batches
from shepherd.service.classic import Buckets, Classic, Starts
from shepherd.service.deployments import DeploymentCheck, Deployments
from shepherd.service.disk import Disk
from shepherd.service.downloads import Downloads
from shepherd.service.followers import Followers
from shepherd.service.following import Following
from shepherd.service.gateway import Gateway
from shepherd.service.groups import Groups, Intakes, Listings
from shepherd.service.health import Health
from shepherd.service.job_log import JobLog
from shepherd.service.jobs import Jobs
from shepherd.service.metrics import Metrics
from shepherd.service.mirrors import Mirrors
from shepherd.service.node_calls import NodeCalls
from shepherd.service.operations import Operations
from shepherd.service.remote_runs import RemoteRuns
from shepherd.service.retention import Retention, keep_expiring
from shepherd.service.store_mark import StoreMark
from shepherd.service.streams import Streams
from shepherd.service.submission import Submissions
from shepherd.service.sweeper import Sweeper
from shepherd.service.tasks import Tasks
from shepherd.service.uploads import Uploads
from shepherd.service.webhooks import keep_sending
from shepherd.sheep.flock import Flock
from shepherd.sheep.launchers import BareLauncher, DockerLauncher, Environments, Guard
from shepherd.sheep.launchers.kubernetes import Cluster, KubernetesLauncher
from shepherd.sheep.layout import discover_gpus, lay_out
from shepherd.sheep.runners import RunnerFolders, Runners
from shepherd.sheep.slots import Slot
from shepherd.sheep.transfers import Transfers
from shepherd.storage import Store, open_job_buckets, open_objects, open_store

logger = logging.getLogger(__name__)


class Node:
    url: str

    def __init__(self, settings: Settings, reread: Callable[[], Settings]) -> None:
        self._settings = settings
        self._reread = reread
        self._reloading = asyncio.Lock()

    async def start(self, stack: AsyncExitStack) -> None:
        """The data root and the port are taken first, so that a second node harms nothing."""
        settings, root = self._settings, DataRoot(self._settings.data_root)
        slots = await asyncio.to_thread(_slots, settings)
        listener = stack.enter_context(await asyncio.to_thread(_listen, settings.host, settings.port))
        node_id = await asyncio.to_thread(stack.enter_context, root.claim(settings.database))

        where = settings.database or root.ledger
        loss = await asyncio.to_thread(root.loss, settings.database)
        ledger = await stack.enter_async_context(
            open_ledger(
                where,
                node_id,
                settings.node,
                settings.lease,
                self._attempts,
                reserve=root.reserve,
                if_missing=loss,
            )
        )
        await asyncio.to_thread(root.note_ledger, settings.database)
        self._ledger = ledger
        clock.not_before(await ledger.latest_time())
        store = await stack.enter_async_context(open_store(settings.s3, root.files, ledger.id))
        self._sweeper = Sweeper(ledger, store, mark := StoreMark(ledger.marks, store))
        await mark.check_store(root.store_name(settings.s3))
        stack.push_async_callback(
            lambda: mark.close(last=not any(peer.live for peer in ledger.cluster.peers))
        )
        self._job_buckets = stack.enter_context(open_job_buckets(settings.s3)) if settings.s3 else None
        objects = await stack.enter_async_context(open_objects(settings.s3)) if settings.s3 else None
        self._listings, transfers = Listings(ledger, objects), Transfers(ledger, store, objects)
        engine = Engine(root.pulls)
        stack.push_async_callback(engine.close)
        images = await stack.enter_async_context(
            open_images(
                engine, settings.registry, lambda *name: self._settings.declares(*name), root.known_tags
            )
        )
        cluster = Cluster()
        stack.push_async_callback(cluster.close)
        guard = await stack.enter_async_context(Guard.open(node_id))
        tasks = await stack.enter_async_context(_background_tasks())
        tasks.create_task(clock.keep_adjusting())

        docker = DockerLauncher(engine, images, node_id, guard, settings.registry)
        environments = Environments(root.environments)

        def bare(models_dir: Path) -> BareLauncher:
            return BareLauncher(models_dir, environments, root.runner, guard, self._settings.secret_variables)

        catalog = Catalog(
            settings.pools,
            images,
            ledger.aliases,
            None if ledger.shared else engine.check,
            engine.image_id,
            root.known_folders,
        )
        self._uploads = Uploads(store, settings.inline_below, tasks)
        folders = RunnerFolders(guard, root.scratch, root.caches)
        pods = partial(KubernetesLauncher, cluster, images, guard.own)
        tasks.create_task(cluster.keep_sweeping(lambda: self._settings.pools))
        runners = Runners(docker, bare, pods, folders, self._current_settings, ledger.holds, tasks)
        self._flock = flock = Flock(
            self._current_settings,
            ledger,
            catalog,
            store,
            transfers,
            root.scratch,
            runners,
            self._uploads.under_way,
            tasks,
        )
        self._retention = Retention(ledger, self._sweeper, self._current_settings)
        self._downloads = Downloads(
            ledger, catalog, flock, environments, engine, root.caches, self._current_settings
        )
        self._service = self._make_service(store, catalog, engine, tasks)
        self._start_upkeep(tasks)
        tasks.create_task(transfers.keep_taking_over())
        if catalog.has_docker:
            with suppress(Unavailable):  # The launcher tries again before it starts a container.
                await docker.containers.remove_leftovers()
        with suppress(Unavailable):  # Notes which are there, so that their absence will be an outage.
            await catalog.check_folders()
        await flock.start(slots)

        self._server = server = make_server(self._service)
        await server.setup()
        stack.push_async_callback(server.cleanup)
        await web.SockSite(server, listener, backlog=4096).start()
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self.url = f"http://{host}:{listener.getsockname()[1]}"

    def _make_service(
        self, store: Store, catalog: Catalog, engine: Engine, tasks: asyncio.TaskGroup
    ) -> Service:
        settings, ledger, flock = self._settings, self._ledger, self._flock
        scratch = DataRoot(settings.data_root).scratch
        self._admission = admission = Admission(ledger, flock.placer, settings.limits)
        admission.configure(settings)
        node_calls = NodeCalls(settings.node, ledger, flock)
        submissions = Submissions(ledger, self._uploads, catalog, admission, self._current_settings)
        jobs = Jobs(ledger, store, self._sweeper, catalog, flock, admission)
        groups = Groups(ledger, self._sweeper, catalog, admission)
        remote_runs = RemoteRuns(node_calls, flock.live_jobs, tasks)
        followers = Followers(ledger, flock.live_jobs, remote_runs, node_calls, admission, flock.waiting)
        tasks.create_task(followers.keep())
        streams = Streams(ledger, submissions, jobs, followers, tasks)
        following = Following(jobs, followers, flock.live_jobs, node_calls, remote_runs)
        buckets = Buckets(self._job_buckets, ledger, jobs) if self._job_buckets else None
        starts = Starts(
            self._current_settings,
            ledger,
            self._sweeper,
            catalog,
            admission,
            submissions,
            jobs,
            node_calls,
            buckets,
        )
        check = DeploymentCheck(flock.holds, flock.load, submissions, jobs, following)
        health = Health(ledger, store, catalog, admission, engine.check)
        operations = Operations(
            ledger, catalog, node_calls, self._current_settings, health.check, self.reload, self._sweeper.mark
        )
        ledger.ended.connect(JobLog().ended)
        return Service(
            submissions,
            jobs,
            Intakes(ledger, submissions, groups, self._listings, admission, scratch),
            groups,
            Batches(ledger, self._sweeper, self._uploads, admission, scratch),
            following,
            streams,
            Gateway(ledger, catalog, admission, submissions, scratch, tasks),
            Tasks(jobs, node_calls, flock.live_jobs),
            Deployments(ledger, catalog, admission, check, tasks),
            Mirrors(settings.registry, ledger.aliases),
            operations,
            Activity(ledger, node_calls, flock),
            Metrics(ledger, flock, operations),
            Classic(starts, flock, tasks),
            Disk(ledger, self._retention, groups, self._downloads, self._sweeper.mark, settings),
        )

    def _start_upkeep(self, tasks: asyncio.TaskGroup) -> None:
        ledger, peers = self._ledger, self._flock.peers
        # No node's sweeper may take the files of an upload that is under way, here or elsewhere.
        uploading = self._uploads.under_way
        tasks.create_task(self._sweeper.mark.keep())
        tasks.create_task(self._sweeper.keep_sweeping(lambda: [*uploading, *peers.uploading_since()]))
        tasks.create_task(self._listings.keep())
        tasks.create_task(self._service.batches.keep_expiring())
        tasks.create_task(Outputs(self._service).keep_writing())
        tasks.create_task(keep_expiring(ledger))
        tasks.create_task(self._service.groups.keep())
        tasks.create_task(self._retention.keep_for_jobs())
        tasks.create_task(self._retention.keep_for_groups())
        tasks.create_task(self._retention.keep_for_gateway())
        tasks.create_task(keep_sending(ledger, lambda: self._settings.webhooks))

    def _attempts(self, target: Target) -> int:
        return self._settings.models.settings_for(target.model, target.version).attempts

    def _current_settings(self) -> Settings:
        return self._settings

    async def reload(self) -> list[str]:
        """Apply the config again, whole or not at all. Name the changed sections that need a restart."""
        async with self._reloading:
            new = await asyncio.to_thread(self._reread)
            slots = await asyncio.to_thread(_slots, new)
            self._admission.check_open()
            self._settings, pending = reloaded(self._settings, new)
            self._admission.configure(new)
            self._flock.configure(slots)
            self._service.submissions.forget_plans()
        logger.info("Reloaded the config.")
        if pending:
            logger.warning("The changes to %s take effect at the next start.", ", ".join(pending))
        return pending

    async def stop(self) -> None:
        """HTTP stays up meanwhile, so that those who wait for running jobs get their results."""
        if delay := self._settings.shutdown_delay:
            await self._server.send_callers_away(delay)
        self._admission.stopping = True
        self._service.deployments.abandon()
        grace_ends = time.monotonic() + self._settings.shutdown_grace
        await self._flock.stop(self._settings.shutdown_grace)
        while delay and self._ledger.watchers.waiting and time.monotonic() < grace_ends:
            if not any(peer.live for peer in self._ledger.cluster.peers):
                break
            await asyncio.sleep(0.1)  # Other nodes run the jobs that these callers wait for.
        self._ledger.watchers.dismiss()


@asynccontextmanager
async def open_node(settings: Settings, reread: Callable[[], Settings]) -> AsyncIterator[Node]:
    """Serve until the block ends, then stop gracefully. `reread` gives the settings for a reload."""
    node = Node(settings, reread)
    async with AsyncExitStack() as stack:
        await node.start(stack)
        yield node
        await node.stop()


class _Finished(Exception):
    """Ends a task group whose tasks would run for ever."""


@asynccontextmanager
async def _background_tasks() -> AsyncIterator[asyncio.TaskGroup]:
    """A task that dies takes the node with it: a restart loses nothing, and a limping node might."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
            raise _Finished
    except* _Finished:
        pass


def _slots(settings: Settings) -> list[Slot]:
    for pool in settings.pools:
        if pool.models_dir is not None and not pool.models_dir.is_dir() and not settings.models.entries:
            key = f"sheep.{pool.name}.working_directory" if pool.classic else f"pools.{pool.name}.models_dir"
            logger.warning("%s: there is no folder %s yet", key, pool.models_dir)
    return lay_out(settings.pools, discover_gpus() if any(pool.gpus for pool in settings.pools) else [])


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {(error.strerror or '').partition(' (')[0]}. "
            "Stop what has the port, or choose another with `--port` or `listen`."
        ) from error
