{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "surmise.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "surmise.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with no peers would let everyone in. Nodes talk only to Kafka, so they need no rule of their own. */}}
  {{- with .Values.networkPolicy.from }}
  ingress:
    - ports:
        - port: http
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
{{- end }}
