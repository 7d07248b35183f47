{{- /* A StatefulSet stops a node before it starts the next, so a typo or a wrong image would be an outage. */}}
{{- $name := printf "%s-check" .Release.Name }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  annotations: {{- toYaml $hook | nindent 4 }}
    helm.sh/hook-weight: "-1"
data:
  shepherd.yaml: {{ include "shepherd.config" . | b64enc }}
  {{- range $name, $value := .Values.secrets }}
  {{ $name | quote }}: {{ $value | b64enc | quote }}
  {{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  labels: {sidecar.istio.io/inject: "false"}    # a mesh's proxy would never end
  annotations: {{- toYaml $hook | nindent 4 }}
    helm.sh/hook-output-log-policy: hook-failed
    linkerd.io/inject: disabled
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
  {{- pick (include "shepherd.pod" . | fromYaml) "securityContext" "nodeSelector" "tolerations" | toYaml | nindent 2 }}
  containers:
    - name: check
      command: [python3, -c]
      args:
        - |
          import pathlib, sys, shepherd.config
          sys.excepthook = lambda kind, error, trace: print(error)
          shepherd.config.load_settings(pathlib.Path("/etc/shepherd/shepherd.yaml"))
      {{- include "shepherd.container" . | nindent 6 }}
      envFrom: [{secretRef: {name: {{ .Values.existingSecret | default $name | quote }}}}]
      resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {cpu: 1, memory: 256Mi}}
      volumeMounts: [{name: config, mountPath: /etc/shepherd}]
  volumes: [{name: config, secret: {secretName: {{ $name }}}}]
