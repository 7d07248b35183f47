"""Shepherd against its peers and against the limit, as ratios taken in one run. Start it with `make bench`.

A workload is a function from a `Run` to an `Outcome`, named in `workloads.py`. A peer is a script in
`servers/` and an entry in `contestants.py`. The models that Shepherd serves are in `models/`.
`python -m tests.bench.publish` turns a run's results into docs/performance.json, its tables and its plot.
"""
