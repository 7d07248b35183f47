"""A job's log holds its own output, and never that of an earlier job or of another in flight."""

import pytest

from shepherd.runner import protocol
from shepherd.runner.protocol import Run
from tests.fixtures.support import until
from tests.runner.rig import order

HEAD = """
global asyncio, ctypes, futures, io, logging, multiprocessing, queue
import asyncio, ctypes, io, logging, multiprocessing.pool, queue
from concurrent import futures
"""


def after_marks(runner):
    """What is in no record, for each job in turn."""
    log = runner.log()
    while found := protocol.RECORD.search(log):
        log = log[: found.start()] + log[found.end() + int(found[2]) :]
    return protocol.MARK.split(log)[2::2]


@pytest.mark.parametrize(
    "leave",
    [
        "threading.Thread(target=self.late).start()",
        "threading.Timer(0, lambda: threading.Thread(target=self.late).start()).start()",
        "self.pool.submit(self.late)",
        "self.queue.put(self.late)",
        "self.task = asyncio.create_task(asyncio.to_thread(self.late))",
    ],
)
def test_what_an_ended_job_left_running_prints_is_the_sheeps_alone(loaded, leave):
    runner = loaded(f"""{HEAD}
def load(self):
    self.go, self.said = threading.Event(), threading.Event()
    self.pool, self.queue = futures.ThreadPoolExecutor(1), queue.Queue()
    threading.Thread(target=lambda: self.queue.get()(), daemon=True).start()
def late(self):
    self.go.wait()
    print("late")
    self.said.set()
{"async " * ("asyncio" in leave)}def predict(self, job):
    print(job.id)
    if job.id == "job-1":
        {leave}
    else:
        self.go.set()
        self.said.wait()
""")
    runner.run(order(1), order(2))
    assert after_marks(runner) == [b"job-1\n", b"job-2\n"]
    assert runner.logs()[0] == b"late\n"


@pytest.mark.parametrize(
    "pool",
    [
        "futures.ThreadPoolExecutor(1)",
        "multiprocessing.pool.ThreadPool(1)",
        "multiprocessing.get_context('fork').Pool(1)",
        "self.HomeMade()",
    ],
)
def test_a_pool_that_an_earlier_job_made_prints_for_the_job_that_uses_it(loaded, pool):
    runner = loaded(f"""{HEAD}
class HomeMade(queue.Queue):
    def __init__(self):
        super().__init__()
        threading.Thread(target=self.work, daemon=True).start()
    def work(self):
        while True:
            print(self.get())
            self.task_done()
    def map(self, _, items):
        self.put(*items)
        self.join()
        return []
pool = None
def predict(self, job):
    self.pool = self.pool or {pool}
    list(self.pool.map(print, [job.id]))
""")
    runner.run(order(1), order(2))
    assert after_marks(runner) == [b"job-1\n", b"job-2\n"]


@pytest.mark.parametrize(
    ("setup", "say"),
    [
        ("sys.stdout = io.TextIOWrapper(sys.stdout.buffer)", "print(job.id, end='')"),
        ("sys.stdout = io.TextIOWrapper(sys.stdout.detach())", "print(job.id, end='')"),
        ("sys.stderr = open(2, 'w', 4096, closefd=False)", "sys.stderr.write(job.id)"),
        ("sys.stdout.reconfigure(write_through=False)", "print(job.id, end='')"),
        (
            "c.setvbuf(ctypes.c_void_p.in_dll(c, 'stdout'), self.buffer, 0, 4096)",
            "self.c.printf(job.id.encode())",
        ),
    ],
)
def test_a_buffer_is_emptied_before_the_next_job(loaded, setup, say):
    runner = loaded(f"""{HEAD}
def load(self):
    c = self.c = ctypes.CDLL(None)
    self.buffer = ctypes.create_string_buffer(4096)
    {setup}
def predict(self, job):
    {say}
""")
    runner.run(order(1), order(2))
    assert after_marks(runner) == [b"job-1", b"job-2"]


def test_jobs_in_flight_get_what_python_prints_for_them_and_the_sheep_gets_the_rest(loaded):
    runner = loaded(f"""{HEAD}
max_in_flight = 2
def load(self):
    logging.basicConfig(format="%(message)s")
    sys.stdout = io.TextIOWrapper(sys.stdout.buffer)
async def predict(self, job):
    print(job.text() * 10_000)
    while not Path("go").exists():
        await asyncio.sleep(0.005)
    logging.warning(job.id)
    await asyncio.get_running_loop().run_in_executor(None, print, "pool")
    os.write(1, b"raw ")
    (thread := threading.Thread(target=sys.stderr.write, args=["shared "])).start()
    thread.join()
""")
    runner.send(Run([order(1, "a"), order(2, "b")]))
    until(lambda: len(runner.logs()) == 3)
    (runner.model / "go").touch()
    assert {runner.answer().ticket, runner.answer().ticket} == {1, 2}
    assert runner.logs() == {
        None: b"raw shared " * 2,
        1: b"a" * 10_000 + b"\njob-1\npool\n",
        2: b"b" * 10_000 + b"\njob-2\npool\n",
    }
