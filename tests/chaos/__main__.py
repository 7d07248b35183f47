"""`python -m tests.chaos`: runs storms, prints their figures, and exits with 1 on any violation."""

import argparse
import gc
import secrets
import sys
from itertools import product

from tests.chaos.storm import run_storm
from tests.fixtures.minio import minio_binary
from tests.fixtures.postgres import postgres_binaries


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--nodes", type=int, choices=[1, 3], help="default: one, and then three")
    parser.add_argument("--sheep", choices=["bare", "docker"], help="default: bare, and then docker")
    parser.add_argument(
        "--jobs", type=int, default=100_000, help="callers; groups and others add half as many"
    )
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a random one")
    options = parser.parse_args()
    if not 0 <= options.faults < options.jobs:
        parser.error("there must be more jobs than faults")
    if not minio_binary():
        parser.error("MinIO is needed (conda-forge's minio-server), on PATH or in .cache/minio")
    if options.nodes != 1 and not postgres_binaries():
        parser.error("three nodes need PostgreSQL (Debian's postgresql, or initdb on PATH)")

    gc.set_threshold(50_000)  # The record only grows, and scanning it would take time from the nodes.
    violated = False
    kinds = [options.sheep] if options.sheep else ["bare", "docker"]
    for kind, nodes in product(kinds, [options.nodes] if options.nodes else [1, 3]):
        print(f"Starting a storm with --sheep {kind} --nodes {nodes} --seed {options.seed}", file=sys.stderr)
        report = run_storm(nodes, options.jobs, options.faults, options.seed, kind == "docker")
        print(report, end="\n\n", flush=True)
        violated |= bool(report.violations)
    return int(violated)


if __name__ == "__main__":
    sys.exit(main())
