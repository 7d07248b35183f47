{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
spec:
  podSelector:
    matchLabels: {{- include "shepherd.nodes" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      {{- with .Values.networkPolicy.callers }}
      from: {{ toJson . }}
      {{- end }}
{{- range $namespace, $_ := include "shepherd.namespaces" . | fromYaml }}
---
# An HTTP server asks for no token, so only the nodes may reach a runner's pod.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: "{{ $.Release.Name }}.{{ $.Release.Namespace }}-runners", namespace: {{ $namespace | quote }}}
spec:
  podSelector:
    matchLabels: {shepherd.runner: {{ $.Release.Name | quote }}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}}
          podSelector:
            matchLabels: {{- include "shepherd.nodes" $ | nindent 14 }}
  egress: {{ toJson $.Values.networkPolicy.runnerEgress }}
{{- end }}
{{- end }}
