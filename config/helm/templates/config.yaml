{{- $config := include "shepherd.config" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  shepherd.yaml: | {{- $config | nindent 4 }}
{{- if not .Values.existingSecret }}
{{- if and (contains "${SHEPHERD_TOKEN}" $config) (not .Values.secrets.SHEPHERD_TOKEN) }}
{{- fail "Set `secrets.SHEPHERD_TOKEN`, as to the output of `openssl rand -hex 24`, or name an `existingSecret`." }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  {{- range $name, $value := .Values.secrets }}
  {{ $name | quote }}: {{ $value | b64enc | quote }}
  {{- end }}
{{- end }}
