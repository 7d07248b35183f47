# A config as Iterait's shepherd 0.5 took it. Start it with `shepherd -c config/classic.yaml`.
# Relative paths start at the current folder. See docs/migration.md.
data_root: shepherd-data

storage:                          # every job gets a bucket here, beside Shepherd's own, `shepherd`
  url: 127.0.0.1:9000             # with no scheme: HTTP on this machine, HTTPS anywhere else
  access_key: ${S3_ACCESS_KEY}
  secret_key: ${S3_SECRET_KEY}

registry:
  url: registry.example.org
  username: shepherd
  password: ${REGISTRY_PASSWORD}

logging:
  level: info

sheep:
  gpu_1:
    type: docker
    port: 9001                    # the runner's port 9999 is published here, on 127.0.0.1
    devices: [/dev/nvidia0]
  gpu_2:
    type: docker
    devices: [/dev/nvidia0, /dev/nvidia1]   # sheep may share a GPU
    autoremove_containers: false  # keep stopped containers, to look into them
  local:
    type: bare
    working_directory: models     # holds NAME/VERSION/config.yaml
    stdout_file: logs/local.out
    stderr_file: logs/local.err

# Any native section but `pools` may be added. With tokens, the classic routes need one too.
# auth:
#   tokens:
#     - {name: classic, token: "${CLIENT_TOKEN}", role: submit}
