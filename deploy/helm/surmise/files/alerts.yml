# Every selector has job="surmise", which the chart replaces with its release's own labels. The chart reads one
# group. The tests are in deploy/prometheus/alerts.test.yml.
groups:
  - name: surmise
    rules:
      - alert: SurmiseAbsent
        expr: absent(surmise_healthy{job="surmise"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No node answers Prometheus.
          description: None runs, or none is scraped.

      - alert: SurmiseNodeDown
        expr: up{job="surmise"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."
          description: It has stopped or hangs. See its log, and that the others keep up.

      # This is an average, because a liveness probe's restart makes the node look healthy for a moment.
      - alert: SurmiseNodeUnhealthy
        expr: avg_over_time(surmise_healthy{job="surmise"}[5m]) < 0.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is unhealthy."
          description: A thread is hung or data is damaged. Its /healthz and its log say which.

      - alert: SurmiseKafkaUnreachable
        expr: max by (namespace, job) (surmise_log_reachable{job="surmise"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No node reaches Kafka.
          description: Nothing is published or matched. Check the brokers, the network, the certificates and the login.

      - alert: SurmiseNodeCutOff
        expr: >-
          surmise_log_reachable{job="surmise"} == 0
          and on (namespace, job) surmise_log_reachable{job="surmise"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not reach Kafka, though other nodes do."
          description: Check its machine's network, and whether it was started with other settings or secrets.

      - alert: SurmiseCellsUnowned
        expr: >-
          max by (namespace, job) (surmise_cells{job="surmise"})
          - sum by (namespace, job) (surmise_cells_owned{job="surmise"}) > 0
          and on (namespace, job) surmise_log_reachable{job="surmise"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Cells with no node: {{ $value }}."
          description: Their matches are delayed until a node runs them. GET /v1/cluster shows which they are.

      # A counter that is above zero at its first scrape shows no increase, and a loss is often found at start-up.
      - alert: SurmiseEventsLost
        expr: >-
          sum by (namespace, job) (
            increase(surmise_dead_letters_total{job="surmise",reason="lost"}[30m]) > 0
            or (
              surmise_dead_letters_total{job="surmise",reason="lost"}
              unless surmise_dead_letters_total{job="surmise",reason="lost"} offset 30m
            )
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: Retention removed events before they were read, or rows before a webhook had them.
          description: Matches may be missing. The dead letters say where. Keep that topic longer, or add nodes.

      - alert: SurmiseRowsUndeliverable
        expr: >-
          sum by (namespace, job) (
            increase(surmise_dead_letters_total{job="surmise",reason="undeliverable"}[30m]) > 0
            or (
              surmise_dead_letters_total{job="surmise",reason="undeliverable"}
              unless surmise_dead_letters_total{job="surmise",reason="undeliverable"} offset 30m
            )
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: A topic or a webhook did not take rows.
          description: They are in the dead letters, each with the cause, and can be replayed.

      - alert: SurmiseDeadLetters
        expr: >-
          sum by (namespace, job, reason) (
            rate(surmise_dead_letters_total{job="surmise",reason!~"lost|undeliverable"}[5m])
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Events keep becoming dead letters: {{ $labels.reason }}."
          description: GET /v1/dead-letters has each one's bytes, origin and cause.

      - alert: SurmiseStatementSuspended
        expr: max by (namespace, job) (surmise_statements_suspended{job="surmise"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Suspended statements: {{ $value }}."
          description: They passed their budget, or their owner has lost access. GET /v1/statements gives each reason.

      - alert: SurmiseSourceLag
        expr: sum by (namespace, job) (surmise_source_lag_records{job="surmise"}) > 500000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} records of the sources are unread."
          description: Unless a stream is held up or a cell is behind, add nodes, or partitions to the sources.

      - alert: SurmiseCellLag
        expr: max by (namespace, job, row, column) (surmise_row_log_lag_records{job="surmise"}) > 5000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The cell in row {{ $labels.row }}, column {{ $labels.column }} is behind."
          description: If many are, add nodes. If only one is, look for a busy key or a costly statement with no key.

      - alert: SurmiseStreamHeldUp
        expr: max by (namespace, job) (surmise_streams_held_up{job="surmise"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A stream is not read until a slower one catches up.
          description: Its held_up_by in GET /v1/statements/NAME names the slower stream.

      - alert: SurmiseSchemasMissing
        expr: sum by (namespace, job) (surmise_partitions_awaiting_schemas{job="surmise"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A partition is not read until its records' schema can be fetched.
          description: The log of its node says what is wrong with the schema registry or the schema file.

      # Actors also restart while Kafka is away, which has alerts of its own.
      - alert: SurmiseActorRestarts
        expr: >-
          increase(surmise_actor_restarts_total{job="surmise"}[5m]) > 0
          unless surmise_log_reachable{job="surmise"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Actors keep failing on {{ $labels.instance }}."
          description: Each failure is in its log.

      - alert: SurmiseTransactionsRedone
        expr: sum by (namespace, job) (increase(surmise_transactions_redone_total{job="surmise"}[5m])) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Kafka keeps rejecting transactions.
          description: They are done again, which costs time. Look for nodes that come and go, or for failing brokers.

      - alert: SurmiseCommitsSlow
        expr: >-
          histogram_quantile(0.9,
            sum by (namespace, job, le) (rate(surmise_commit_duration_seconds_bucket{job="surmise"}[5m]))
          ) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of the commits take over a second.
          description: Publishers and matches wait for them. Look at the brokers' load and replication.

      # The probes answer 503 as a matter of course, so only /v1 counts.
      - alert: SurmiseRequestsFailing
        expr: >-
          sum by (namespace, job) (rate(surmise_http_requests_total{job="surmise",route=~"/v1/.*",status=~"429|5.."}[5m]))
          / sum by (namespace, job) (rate(surmise_http_requests_total{job="surmise",route=~"/v1/.*"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the API's requests get 429 or a server error."
          description: 429 means that the cluster is behind its publishers, and 503 that a node cannot write.
