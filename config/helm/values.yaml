image: ""                     # made from config/docker/Dockerfile; runners' pods use it too, for their agent
imagePullSecrets: []          # [{name: ...}], for this image and for the models' images

replicas: 1                   # more need `database` and `storage` in the config

config:                       # the node's config file. `listen`, `data_root` and `node` are the chart's
  shutdown_grace: 30          # in seconds here, since the pods' own grace period follows from it
  auth:
    tokens: [{name: admin, token: "${SHEPHERD_TOKEN}", role: admin}]
  logging: {format: json}
  # Without `pools`, there is one: {cpu: {type: kubernetes, sheep: 2}}.

secrets: {}                   # NAME: value. Each is the variable NAME, and the file /etc/shepherd-secrets/NAME
existingSecret: ""            # or a Secret of your own with such keys

persistence:                  # each node's data root: with the default config, the ledger and all files
  size: 20Gi                  # an upgrade can change neither of these
  storageClass: null          # the cluster's default

service:                      # there is no TLS: put an ingress in front before you open it up
  type: ClusterIP
  port: 5000

serviceAccount:
  annotations: {}

networkPolicy:
  enabled: true
  callers: []                 # the `from` of those who may reach the nodes; empty is anyone
  runnerEgress: [{}]          # the `egress` of runners' pods; [] cuts them off

resources:                    # of a node; with bare sheep, put their GPU here
  requests: {cpu: 250m, memory: 256Mi}
env: []
volumes: []
volumeMounts: []
podAnnotations: {}
pod: {}                       # more keys of the nodes' pods' spec, such as nodeSelector or runtimeClassName
