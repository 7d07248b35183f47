"""What the peers' scripts share: their command line, and the cost of a batch as `models/batching` has it."""

import argparse

HOST = "127.0.0.1"
MAX_BATCH = 32


def batch_seconds(size: int) -> float:
    return 0.010 + 0.0002 * size


def arguments(*models: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("model", choices=models)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--redis", help="The path of redis-server, for Celery.")
    return parser.parse_args()
