{{- $config := include "shepherd.config" . | fromYaml }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "shepherd.nodes" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ .Release.Name }}
  podManagementPolicy: Parallel
  minReadySeconds: 3
  # With a partition, a pod that is deleted during an update comes back as the new revision.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 0}}
  selector:
    matchLabels: {{- include "shepherd.nodes" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "shepherd.nodes" . | nindent 8 }}
      annotations:
        checksum/config: {{ list $config .Values.secrets | toYaml | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      automountServiceAccountToken: {{ or (not (empty $config.database)) (ne (include "shepherd.namespaces" .) "{}") }}
      enableServiceLinks: false
      shareProcessNamespace: true    # so that something reaps what bare runners leave
      terminationGracePeriodSeconds: {{ add $config.shutdown_grace ($config.shutdown_delay | default 0) 30 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- include "shepherd.pod" . | nindent 6 }}
      {{- if $config.database }}
      initContainers:
        - name: upgrade              # if this image migrates the ledger, it first stops the nodes that run another
          command: [python3, -m, shepherd.node.upgrade, /etc/shepherd/shepherd.yaml]
          {{- include "shepherd.nodeContainer" . | nindent 10 }}
      {{- end }}
      containers:
        - name: shepherd
          args: [serve, -c, /etc/shepherd/shepherd.yaml]
          {{- include "shepherd.nodeContainer" . | nindent 10 }}
          ports: [{name: http, containerPort: 5000}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 3600}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10, failureThreshold: 6}
          # Not /readyz: what all nodes share, such as the registry, would take them all out together.
          readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, timeoutSeconds: 5}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        - {name: secrets, secret: {secretName: {{ .Values.existingSecret | default .Release.Name | quote }}}}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.persistence.size | quote }}}}
        {{- if kindIs "string" .Values.persistence.storageClass }}
        storageClassName: {{ .Values.persistence.storageClass | quote }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "shepherd.nodes" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "shepherd.nodes" . | nindent 4 }}
  ports: [{name: http, port: {{ .Values.service.port }}, targetPort: http}]
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "shepherd.nodes" . | nindent 6 }}
{{- end }}
