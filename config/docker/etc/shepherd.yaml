# The node of ../compose.yaml. `POST /v1/reload` applies an edit.

listen: 0.0.0.0:5000
node: shepherd                # a container's own host name changes whenever it is made anew
data_root: /var/lib/shepherd

auth:
  tokens:
    - {name: ops, token: "${SHEPHERD_TOKEN}", role: admin}
    - {name: prometheus, token: "${METRICS_TOKEN}", role: read}

database: postgresql://shepherd:${PG_PASSWORD}@postgres/shepherd
storage: {url: "http://minio:9000", access_key: shepherd, secret_key: "${S3_SECRET_KEY}"}

pools:                        # they run the engine's local images, from `shepherd build`
  cpu: {type: docker, sheep: 2}
  gpu: {type: docker, gpus: all}    # it has no sheep without compose.gpu.yaml

logging: {format: json}
