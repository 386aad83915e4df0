{{- if .Values.monitoring.alerts.enabled -}}
{{- $file := .Files.Get "files/alerts.yml" | replace "job=\"surmise\"" (include "surmise.series" .) | fromYaml -}}
{{- $group := first $file.groups -}}
{{- $disabled := .Values.monitoring.alerts.disabled -}}
{{- $rules := list -}}
{{- $unknown := $disabled -}}
{{- range $group.rules -}}
  {{- if not (has .alert $disabled) }}{{ $rules = append $rules . }}{{ end -}}
  {{- $unknown = without $unknown .alert -}}
{{- end -}}
{{- with $unknown }}{{ fail (printf "monitoring.alerts.disabled has %s, which is no alert" (first .)) }}{{ end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "surmise.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.alerts.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
