{{- define "shepherd.nodes" -}}
app.kubernetes.io/name: shepherd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- /* Alone, a node has nobody to leave its callers to, and so no reason for a `shutdown_delay`. */}}
{{- define "shepherd.config" -}}
{{- $config := deepCopy .Values.config }}
{{- if and (gt (int .Values.replicas) 1) (not (and $config.database (dig "storage" "url" "" $config))) }}
{{- fail "Several replicas need `config.database` (PostgreSQL) and `config.storage` (S3)." }}
{{- end }}
{{- range list "listen" "data_root" "node" }}
{{- if hasKey $config . }}{{ fail (printf "Remove `config.%s`: the chart sets it." .) }}{{ end }}
{{- end }}
{{- if not (hasKey $config "pools") }}
{{- $_ := set $config "pools" (dict "cpu" (dict "type" "kubernetes" "sheep" 2)) }}
{{- end }}
{{- if and $config.database (not (hasKey $config "shutdown_delay")) }}
{{- $_ := set $config "shutdown_delay" 5 }}
{{- end }}
{{- $_ := set $config "listen" "0.0.0.0:5000" }}
{{- $_ := set $config "data_root" "/var/lib/shepherd/data" }}
{{- toYaml $config }}
{{- end }}

{{- /* Its keys are the namespaces that get runners' pods. */}}
{{- define "shepherd.namespaces" -}}
{{- $found := dict }}
{{- range (include "shepherd.config" . | fromYaml).pools }}
{{- if contains "kubernetes" (toString .type) }}
{{- $_ := set $found (.namespace | default $.Release.Namespace) true }}
{{- end }}
{{- end }}
{{- toYaml $found }}
{{- end }}

{{- define "shepherd.pod" -}}
{{- $taken := list "containers" "initContainers" "volumes" "imagePullSecrets" "serviceAccountName" "automountServiceAccountToken" }}
{{- range concat $taken (list "enableServiceLinks" "shareProcessNamespace" "terminationGracePeriodSeconds") }}
{{- if hasKey $.Values.pod . }}{{ fail (printf "Remove `pod.%s`: the chart sets it. See its values.yaml." .) }}{{ end }}
{{- end }}
{{- $own := dict "runAsNonRoot" true "runAsUser" 10001 "runAsGroup" 10001 "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- $own = merge $own (dict "fsGroup" 10001 "fsGroupChangePolicy" "OnRootMismatch") }}
{{- mergeOverwrite (dict "securityContext" $own) .Values.pod | toYaml }}
{{- end }}

{{- define "shepherd.container" -}}
image: {{ required "Set `image` to one made from config/docker/Dockerfile." .Values.image | quote }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - {name: SHEPHERD_POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  - {name: HOME, value: /var/lib/shepherd}
  - {name: TMPDIR, value: /tmp}
  {{- with .Values.env }}{{ toYaml . | nindent 2 }}{{ end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "shepherd.nodeContainer" -}}
{{ include "shepherd.container" . }}
envFrom: [{secretRef: {name: {{ .Values.existingSecret | default .Release.Name | quote }}}}]
resources: {{- toYaml .Values.resources | nindent 2 }}
volumeMounts:
  - {name: config, mountPath: /etc/shepherd, readOnly: true}
  - {name: secrets, mountPath: /etc/shepherd-secrets, readOnly: true}
  - {name: data, mountPath: /var/lib/shepherd}
  - {name: tmp, mountPath: /tmp}
  - {name: shm, mountPath: /dev/shm}
  {{- with .Values.volumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
