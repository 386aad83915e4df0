{{- if .Values.monitoring.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "surmise.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "surmise.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      {{- if .Values.api.tlsSecretName }}
      scheme: https
      # Pods are scraped by address, which no certificate names, and a scrape sends no secret.
      tlsConfig: {insecureSkipVerify: true}
      {{- end }}
      interval: {{ .Values.monitoring.podMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "surmise.name" . }}}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
{{- end }}
