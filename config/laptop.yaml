# Model folders run as plain processes: no Docker, no GPU, no other service.
#
#   shepherd serve -c config/laptop.yaml
#
# Relative paths start at this file's folder. docs/config.md lists every key.

listen: 127.0.0.1:5000
data_root: ../shepherd-data   # the ledger, the jobs' files, and the models' environments

pools:
  cpu:
    type: bare
    sheep: 2                  # two versions can work at once, as cpu-0 and cpu-1
    models_dir: ../models     # holds NAME/VERSION/model.py
    parked: 1                 # each sheep keeps one more version loaded, for a quick swap back

models:
  "*":                        # for every model
    timeout: 5m
    env:
      OMP_NUM_THREADS: 2      # so that the two sheep do not fight over the cores
