# A GPU server: images from a registry run in Docker, files go to MinIO, and jobs to PostgreSQL.
# It shows every key.
#
#   export S3_ACCESS_KEY=... S3_SECRET_KEY=... REGISTRY_PASSWORD=... PG_PASSWORD=...
#   export WEB_TOKEN=$(openssl rand -hex 32) OPS_TOKEN=$(openssl rand -hex 32)
#   export HOOK_SECRET=whsec_$(openssl rand -base64 32)
#   shepherd check -c config/gpu.yaml --gpu
#   shepherd serve -c config/gpu.yaml
#
# $VAR and ${VAR} come from the environment; $$ is a dollar sign. docs/config.md has the defaults.

listen: 0.0.0.0:5000
node: gpu-server              # the name that jobs and sheep show
data_root: /var/lib/shepherd  # on a local disk, and for this node only

auth:                         # needed beyond loopback; `auth: none` lets everyone in
  tokens:
    - name: web               # it owns the jobs that it submits
      token: ${WEB_TOKEN}
      role: submit            # submit, read, deploy or admin
      # weight: 2             # its share of the sheep, against the default of 1
      # max_priority: 0       # limits, of which a token has none by default
      # max_queued: 5000
      # models: [embed, "team/*"]
    - {name: ops, token: "${OPS_TOKEN}", role: admin}

# Nodes with the same database and storage are one flock. A single node needs neither key.
database: postgresql://shepherd:${PG_PASSWORD}@127.0.0.1/shepherd
lease: 15s                    # how long a silent node keeps its jobs

storage:
  url: http://127.0.0.1:9000  # MinIO, or any other S3
  access_key: ${S3_ACCESS_KEY}
  secret_key: ${S3_SECRET_KEY}
# credentials: aws            # in place of the two keys: those of the environment, or of a role
  bucket: shepherd            # made if it is missing
  region: us-east-1
  inline_below: 16KiB         # smaller jobs stay in the ledger, and skip the trip to S3

registry:                     # model whisper:2 is the image registry.example.org/whisper:2
  url: https://registry.example.org
  username: shepherd
  password: ${REGISTRY_PASSWORD}
  fallback:                   # used while that is down; `shepherd mirror` fills it
    url: http://127.0.0.1:5001

pools:
  large:
    type: docker
    gpus: [[0, 1]]            # one sheep, large-0, with both cards; [0, 1] would make two sheep
    memory: 64GiB             # the container's limit
    parked: 1                 # runners kept alive beside the awake one
  small:
    type: [bare, docker]      # each sheep runs folders and images; a folder wins a tie
    models_dir: /srv/models
    gpus: [2, 3]              # indices or UUIDs from `nvidia-smi -L`; a card in MIG mode gives a sheep a slice
    gpu_memory: 24GiB         # of each card; without it, the driver is asked
    sheep_per_gpu: 2          # small-0 to small-3, with 12GiB each
    memory: 16GiB
  cpu:
    type: bare                # processes on the host: for code that you trust
    sheep: 2
    models_dir: /srv/models
  # cloud:                    # for a node inside a cluster: a pod for each runner
  #   type: kubernetes
  #   sheep: 8                # at most this many pods at once
  #   namespace: models       # default: the node's own
  #   resources: {nvidia.com/gpu: 1}
  #   pod: {nodeSelector: {gpu: a100}}    # merged into the pod's spec

models:                       # NAME:VERSION wins over NAME, and NAME over "*"
  "*":
    timeout: 10m              # of one attempt
    attempts: 3               # only a crash is tried again
  whisper:
    pools: [small, large]     # it gets the smallest sheep that fits
    gpu_memory: 6GiB
    memory: 8GiB
    load_timeout: 15m
    max_concurrency: 3        # sheep at once, over all its versions
    min_warm: 1               # stays loaded while nothing else needs the sheep
    # reserved: 1             # sheep that hold it and run nothing else
    env:
      LANGUAGE: cs
    secrets:                  # variable: the file that holds its value, read at each launch
      HF_TOKEN: /etc/shepherd/hf-token
    mounts:                   # containers only
      - /srv/weights/whisper:/weights:ro
    shm_size: 4GiB            # containers only
    preprocess: resample      # that model runs first, and its outputs become the inputs
  whisper:1.10:
    gpu_memory: 20GiB         # too much for a small sheep
    env: [BEAM_SIZE=5]        # added to the model's own
  train:
    mode: task                # any image; each job gets a fresh container, which runs to its end
    timeout: 2d
    command: python /src/train.py
    workdir: /job             # holds params.json, in/ and out/
    archive: /checkpoints     # becomes the output archive.tar
    runtime: runc
    privileged: false         # these three need allow_privileged
    capabilities: []          # such as [SYS_ADMIN]
    devices: []               # such as [/dev/fuse]
  chat:1:
    mode: http                # any HTTP server; with `image` or `command`, this entry is the version
    server: vllm              # a preset, which gives defaults for the keys from `port` to `busy`
    image: vllm/vllm-openai:latest
    command: [--model, Qwen/Qwen3-8B, --port, "{port}", --enable-sleep-mode]
    env: {VLLM_SERVER_DEV_MODE: 1}
    port: 8000                # containers only
    ready: /health
    ready_if: {}              # such as {status: [READY, BUSY]}, for a server that always answers 200
    broken_if: {}             # such as {status: SETUP_FAILED}
    path: /v1/chat/completions
    paths: [/v1/completions]  # where else callers may send a job
    failed_if: {}             # such as {status: failed}
    served_name: Qwen/Qwen3-8B
    max_in_flight: 64
    busy: [429, 503]          # tried again, free of charge
    sleep: /sleep?level=1     # with `wake`, it can be parked on a GPU
    wake: /wake_up
    idle_timeout: 30m         # any mode: stopped when unused for this long

allow_privileged: false

references:                   # what `from` and `to` may name in `storage`; a token may have its own
  read: ["s3://corpus/"]
  write: ["s3://results/"]

webhooks:
  allow: ["https://hooks.example.org/shepherd/"]
  secret: ${HOOK_SECRET}

scheduler:
  max_wait: 60s               # a version that has waited this long gets the next turn

limits:
  input_size: 5GiB            # of one job
  output_size: 50GiB          # of one job
  queued_jobs: 1000000
  waiters: 10000              # requests that wait for a job at once, on this node

retention: 7d                 # of finished jobs and their files; or forever

gateway:
  retention: 1h               # of the jobs that came through the gateway, and so of users' prompts

shutdown_grace: 30s           # how long running jobs get after SIGTERM
shutdown_delay: 0s            # before that: how long it serves on, for a load balancer to notice

logging:
  level: info
  format: json                # or text
