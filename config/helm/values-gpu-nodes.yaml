# A node in each GPU pod, with bare sheep, which can park. Give it with another `-f`, before your own values.

replicas: 2
resources:
  requests: {cpu: "2", memory: 16Gi}
  limits: {nvidia.com/gpu: 1}
persistence: {size: 100Gi}    # for the models' environments and downloads

volumes:
  - name: models              # it holds NAME/VERSION/model.py
    persistentVolumeClaim: {claimName: models, readOnly: true}
volumeMounts:
  - {name: models, mountPath: /srv/models, readOnly: true}

config:
  database: postgresql://shepherd:${PG_PASSWORD}@postgres/shepherd
  storage: {url: "http://minio:9000", access_key: shepherd, secret_key: "${S3_SECRET_KEY}"}
  pools:
    gpu: {type: bare, gpus: all, models_dir: /srv/models}
