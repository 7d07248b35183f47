{{- $config := include "shepherd.config" . | fromYaml }}
{{- $pools := include "shepherd.namespaces" . | fromYaml }}
{{- $secrets := false }}
{{- range $config.models }}{{ if and . .secrets }}{{ $secrets = true }}{{ end }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- range $namespace := keys $pools (dict .Release.Namespace true) | uniq | sortAlpha }}
{{- $name := printf "%s.%s" $.Release.Name $.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name | quote }}, namespace: {{ $namespace | quote }}}
rules:
  {{- if eq $namespace $.Release.Namespace }}
  - {apiGroups: [""], resources: [pods], verbs: [get{{ if $config.database }}, list, delete{{ end }}]}
  {{- else }}
  # It owns the runners' pods here, so that uninstalling leaves none.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles], resourceNames: [{{ $name | quote }}], verbs: [get]}
  {{- end }}
  {{- if hasKey $pools $namespace }}
  - {apiGroups: [""], resources: [pods], verbs: [create, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  {{- if $secrets }}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name | quote }}, namespace: {{ $namespace | quote }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
subjects: [{kind: ServiceAccount, name: {{ $.Release.Name }}, namespace: {{ $.Release.Namespace | quote }}}]
{{- end }}
