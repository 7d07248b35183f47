import os
import signal

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# A shell starts its background jobs with Ctrl-C ignored, which the tests' own processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = [
    "tests.fixtures.minio",
    "tests.fixtures.postgres",
    "tests.fixtures.disk",
    "tests.fixtures.docker",
    "tests.fixtures.node",
    "tests.fixtures.servers",
    "tests.fixtures.proxy",
    "tests.fixtures.packages",
]
