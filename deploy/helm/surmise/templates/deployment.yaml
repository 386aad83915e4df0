{{- include "surmise.check" . -}}
{{- $kafka := .Values.kafka -}}
{{- $tlsFiles := include "surmise.tlsFiles" . | fromYaml -}}
{{- $secrets := include "surmise.secretFiles" . | fromYaml -}}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.api.tlsSecretName) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "surmise.metadata" . | nindent 2 }}
spec:
  {{- if eq .Values.autoscaling.mode "none" }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  # Pods are replaced one at a time. An old node stops only once its replacement has been ready for a while.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  minReadySeconds: 15
  selector:
    matchLabels:
      {{- include "surmise.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "surmise.selectorLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # Service links would add variables that begin with SURMISE_, and a node refuses unknown ones.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "surmise.selectorLabels" . | nindent 14 }}
      {{- end }}
      containers:
        - name: surmise
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env:
            - name: SURMISE_LISTEN
              value: "0.0.0.0:7878"
            - name: SURMISE_DATA_DIR
              value: /var/lib/surmise
            - name: SURMISE_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: SURMISE_KAFKA
              value: {{ quote $kafka.brokers }}
            - name: SURMISE_CLUSTER
              value: {{ quote .Values.cluster }}
            {{- with .Values.rows }}
            - name: SURMISE_ROWS
              value: {{ quote . }}
            {{- end }}
            {{- with .Values.columns }}
            - name: SURMISE_COLUMNS
              value: {{ quote . }}
            {{- end }}
            {{- with $kafka.replication }}
            - name: SURMISE_REPLICATION
              value: {{ quote . }}
            {{- end }}
            {{- range $folder, $mounted := $secrets }}
            {{- range $setting, $file := $mounted.files }}
            - name: SURMISE_{{ $setting }}
              value: /etc/surmise/{{ $folder }}/{{ $file }}
            {{- end }}
            {{- end }}
            {{- if .Values.api.allowNoTokens }}
            - name: SURMISE_ALLOW_NO_TOKENS
              value: "true"
            {{- end }}
            {{- with .Values.webhooks.hosts }}
            - name: SURMISE_WEBHOOK_HOSTS
              value: {{ join "," . | quote }}
            {{- end }}
            {{- range $key, $value := .Values.settings }}
            - name: SURMISE_{{ upper $key }}
              value: {{ include "surmise.text" $value }}
            {{- end }}
            {{- range $option, $value := $kafka.options }}
            - name: {{ include "surmise.optionVariable" $option }}
              value: {{ include "surmise.text" $value }}
            {{- end }}
            {{- range $option, $key := $kafka.secret.options }}
            - name: {{ include "surmise.optionVariable" $option }}
              valueFrom:
                secretKeyRef:
                  name: {{ quote $kafka.secret.name }}
                  key: {{ quote $key }}
            {{- end }}
            {{- range $option, $pem := $tlsFiles }}
            - name: {{ include "surmise.optionVariable" $option }}
              value: /etc/surmise/kafka/{{ $pem.name }}/{{ $pem.key }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: http
              containerPort: 7878
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }} }
            {{- toYaml .Values.probes.startup | nindent 12 }}
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }} }
            {{- toYaml .Values.probes.readiness | nindent 12 }}
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }} }
            {{- toYaml .Values.probes.liveness | nindent 12 }}
          lifecycle:
            # Requests still come for a moment after a pod is taken out of the Service.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: cache, mountPath: /var/lib/surmise}
            - {name: tmp, mountPath: /tmp}
            {{- range $folder, $_ := $secrets }}
            - {name: {{ $folder }}, mountPath: /etc/surmise/{{ $folder }}, readOnly: true}
            {{- end }}
            {{- range $_, $pem := $tlsFiles }}
            - {name: kafka-{{ $pem.name }}, mountPath: /etc/surmise/kafka/{{ $pem.name }}, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: cache
          emptyDir:
            {{- toYaml .Values.cache | nindent 12 }}
        - name: tmp
          emptyDir: {}
        {{- range $folder, $mounted := $secrets }}
        - name: {{ $folder }}
          secret:
            secretName: {{ quote $mounted.secret }}
            items:
              {{- range values $mounted.files | sortAlpha }}
              - {key: {{ . }}, path: {{ . }} }
              {{- end }}
        {{- end }}
        {{- /* Only the keys that are used are mounted, since an authority's Secret may hold its private key too. */}}
        {{- range $_, $pem := $tlsFiles }}
        - name: kafka-{{ $pem.name }}
          secret:
            secretName: {{ quote $pem.secret }}
            items:
              - {key: {{ quote $pem.key }}, path: {{ quote $pem.key }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
