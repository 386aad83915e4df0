# promtool test rules deploy/prometheus/alerts.test.yml
# A series has one value a minute. Most tests check all firing alerts, so an unexpected alert fails them.
rule_files: [../helm/surmise/files/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a busy cluster with a rolling restart and passing troubles is quiet
    interval: 1m
    input_series:
      - &healthy {series: 'surmise_healthy{job="surmise",instance="a"}', values: 1x60}
      - {series: 'surmise_healthy{job="surmise",instance="b"}', values: 1x9 stale _ 0 1x47}
      - {series: 'up{job="surmise",instance="b"}', values: 1x9 0 0 1x48}
      - {series: 'up{job="other",instance="c"}', values: 0x60}
      - {series: 'surmise_log_reachable{job="surmise",instance="a"}', values: 1x19 0 1x39}
      - {series: 'surmise_log_reachable{job="surmise",instance="b"}', values: 1x9 stale _ 0 1x6 0 1x39}
      - {series: 'surmise_cells{job="surmise",instance="a"}', values: 4x60}
      - {series: 'surmise_cells{job="surmise",instance="b"}', values: 4x9 stale _ 4x48}
      - {series: 'surmise_cells_owned{job="surmise",instance="a"}', values: 2x10 4 2x48}
      - {series: 'surmise_cells_owned{job="surmise",instance="b"}', values: 2x9 stale _ 0 2x47}
      - {series: 'surmise_source_lag_records{job="surmise",instance="a"}', values: 900x9 2000000x5 900x44}
      - {series: 'surmise_row_log_lag_records{job="surmise",instance="a",row="0",column="0"}', values: 3x9 9000x5 3x44}
      - {series: 'surmise_streams_held_up{job="surmise",instance="a"}', values: 0x9 1x5 0x44}
      - {series: 'surmise_statements_suspended{job="surmise",instance="a"}', values: 0x60}
      - {series: 'surmise_dead_letters_total{job="surmise",instance="a",reason="late"}', values: 0x9 500x50}
      - {series: 'surmise_dead_letters_total{job="surmise",instance="a",reason="lost"}', values: 0x60}
      - {series: 'surmise_dead_letters_total{job="surmise",instance="a",reason="undeliverable"}', values: 0x60}
      - {series: 'surmise_actor_restarts_total{job="surmise",instance="a"}', values: 0x9 3x50}
      - {series: 'surmise_transactions_redone_total{job="surmise",instance="a"}', values: 0x9 20x50}
      - {series: 'surmise_commit_duration_seconds_bucket{job="surmise",instance="a",le="1"}', values: 0+95x60}
      - {series: 'surmise_commit_duration_seconds_bucket{job="surmise",instance="a",le="4"}', values: 0+100x60}
      - {series: 'surmise_commit_duration_seconds_bucket{job="surmise",instance="a",le="+Inf"}', values: 0+100x60}
      - {series: 'surmise_http_requests_total{job="surmise",route="/v1/statements",status="201"}', values: 0+50x60}
      - {series: 'surmise_http_requests_total{job="surmise",route="/v1/statements",status="400"}', values: 0+50x60}
      - {series: 'surmise_http_requests_total{job="surmise",route="/v1/statements",status="503"}', values: 0+1x60}
      - {series: 'surmise_http_requests_total{job="surmise",route="/readyz",status="503"}', values: 0+50x60}
    promql_expr_test:
      - {eval_time: 60m, expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', exp_samples: []}

  - name: the last node stops
    interval: 1m
    input_series:
      - {series: 'surmise_healthy{job="surmise",instance="a"}', values: 1x9 stale}
      - {series: 'up{job="surmise",instance="a"}', values: 1x9 0x20}
    promql_expr_test:
      - eval_time: 14m
        expr: &firing count without (alertstate, severity, job) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="SurmiseAbsent"}', value: 1}
          - {labels: '{alertname="SurmiseNodeDown",instance="a"}', value: 1}

  - name: restarts do not hide a node that keeps failing
    interval: 1m
    input_series:
      - *healthy
      - {series: 'surmise_healthy{job="surmise",instance="b"}', values: 1x9 0 0 1 0 0 1 0 0 1 0 0 1}
    promql_expr_test:
      - eval_time: 18m
        expr: *firing
        exp_samples: [{labels: '{alertname="SurmiseNodeUnhealthy",instance="b"}', value: 1}]

  - name: an outage of Kafka is one alert, and another cluster does not hide it
    interval: 1m
    input_series:
      - *healthy
      - {series: 'surmise_log_reachable{namespace="x",job="surmise",instance="a"}', values: 0x30}
      - {series: 'surmise_log_reachable{namespace="x",job="surmise",instance="b"}', values: 0x30}
      - {series: 'surmise_cells{namespace="x",job="surmise",instance="a"}', values: 4x30}
      - {series: 'surmise_cells_owned{namespace="x",job="surmise",instance="a"}', values: 0x30}
      - {series: 'surmise_actor_restarts_total{namespace="x",job="surmise",instance="a"}', values: 0+9x30}
      - {series: 'surmise_log_reachable{namespace="y",job="surmise",instance="c"}', values: 1x30}
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples: [{labels: '{alertname="SurmiseKafkaUnreachable",namespace="x"}', value: 1}]

  - name: one node is cut off, and nobody takes its cell
    interval: 1m
    input_series:
      - *healthy
      - {series: 'surmise_log_reachable{job="surmise",instance="a"}', values: 1x30}
      - {series: 'surmise_log_reachable{job="surmise",instance="b"}', values: 0x30}
      - {series: 'surmise_cells{job="surmise",instance="a"}', values: 4x30}
      - {series: 'surmise_cells{job="surmise",instance="b"}', values: 4x30}
      - {series: 'surmise_cells_owned{job="surmise",instance="a"}', values: 3x30}
      - {series: 'surmise_cells_owned{job="surmise",instance="b"}', values: 0x30}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="SurmiseNodeCutOff",instance="b"}', value: 1}
          - {labels: '{alertname="SurmiseCellsUnowned"}', value: 1}
    alert_rule_test:
      - eval_time: 5m
        alertname: SurmiseCellsUnowned
        exp_alerts:
          - exp_labels: {job: surmise, severity: critical}
            exp_annotations:
              summary: "Cells with no node: 1."
              description: Their matches are delayed until a node runs them. GET /v1/cluster shows which they are.

  - name: a single loss or refusal fires at once, and ends
    interval: 1m
    input_series:
      - *healthy
      - {series: 'surmise_dead_letters_total{job="surmise",instance="a",reason="lost"}', values: 0x34 1x40}
      - {series: 'surmise_dead_letters_total{job="surmise",instance="a",reason="undeliverable"}', values: 0x34 1x40}
      - {series: 'surmise_healthy{job="surmise",instance="b"}', values: 1x80}
    promql_expr_test:
      - eval_time: 35m
        expr: *firing
        exp_samples: &losses
          - {labels: '{alertname="SurmiseEventsLost"}', value: 1}
          - {labels: '{alertname="SurmiseRowsUndeliverable"}', value: 1}
      - {eval_time: 70m, expr: *firing, exp_samples: []}

  - name: so does one from before a node's first scrape
    interval: 1m
    input_series:
      - *healthy
      - {series: 'surmise_dead_letters_total{job="surmise",instance="b",reason="lost"}', values: _x10 1x50}
      - {series: 'surmise_dead_letters_total{job="surmise",instance="b",reason="undeliverable"}', values: _x10 1x50}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: *losses}
      - {eval_time: 30m, expr: *firing, exp_samples: *losses}
      - {eval_time: 45m, expr: *firing, exp_samples: []}

  - name: a suspended statement is counted once, though every node reports it
    interval: 1m
    input_series:
      - {series: 'surmise_statements_suspended{job="surmise",instance="a"}', values: 1x5}
      - {series: 'surmise_statements_suspended{job="surmise",instance="b"}', values: 1x5}
    alert_rule_test:
      - eval_time: 1m
        alertname: SurmiseStatementSuspended
        exp_alerts:
          - exp_labels: {job: surmise, severity: warning}
            exp_annotations:
              summary: "Suspended statements: 1."
              description: They passed their budget, or their owner has lost access. GET /v1/statements gives each reason.

  - name: lag is summed over nodes, and follows a cell that moves
    interval: 1m
    input_series:
      - *healthy
      - {series: 'surmise_source_lag_records{job="surmise",instance="a"}', values: 300000x30}
      - {series: 'surmise_source_lag_records{job="surmise",instance="b"}', values: 300000x30}
      - {series: 'surmise_row_log_lag_records{job="surmise",instance="a",row="0",column="0"}', values: 10x30}
      - {series: 'surmise_row_log_lag_records{job="surmise",instance="a",row="1",column="0"}', values: 6000x9 stale}
      - {series: 'surmise_row_log_lag_records{job="surmise",instance="b",row="1",column="0"}', values: _x10 6000x20}
      - {series: 'surmise_streams_held_up{job="surmise",instance="a"}', values: 0x30}
      - {series: 'surmise_streams_held_up{job="surmise",instance="b"}', values: 1x30}
      - {series: 'surmise_partitions_awaiting_schemas{job="surmise",instance="a"}', values: 2x30}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="SurmiseSourceLag"}', value: 1}
          - {labels: '{alertname="SurmiseCellLag",row="1",column="0"}', value: 1}
          - {labels: '{alertname="SurmiseStreamHeldUp"}', value: 1}
          - {labels: '{alertname="SurmiseSchemasMissing"}', value: 1}

  - name: troubles that last
    interval: 1m
    input_series:
      - *healthy
      - {series: 'surmise_dead_letters_total{job="surmise",instance="a",reason="malformed"}', values: 0+1x30}
      - {series: 'surmise_dead_letters_total{job="surmise",instance="a",reason="late"}', values: 7x30}
      - {series: 'surmise_actor_restarts_total{job="surmise",instance="a"}', values: 0+1x30}
      - {series: 'surmise_transactions_redone_total{job="surmise",instance="a"}', values: 0+3x30}
      - {series: 'surmise_commit_duration_seconds_bucket{job="surmise",instance="a",le="1"}', values: 0+80x30}
      - {series: 'surmise_commit_duration_seconds_bucket{job="surmise",instance="a",le="4"}', values: 0+100x30}
      - {series: 'surmise_commit_duration_seconds_bucket{job="surmise",instance="a",le="+Inf"}', values: 0+100x30}
      - {series: 'surmise_http_requests_total{job="surmise",route="/v1/streams/{name}/events",status="202"}', values: 0+92x30}
      - {series: 'surmise_http_requests_total{job="surmise",route="/v1/streams/{name}/events",status="429"}', values: 0+4x30}
      - {series: 'surmise_http_requests_total{job="surmise",route="/v1/streams/{name}/events",status="503"}', values: 0+4x30}
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="SurmiseDeadLetters",reason="malformed"}', value: 1}
          - {labels: '{alertname="SurmiseActorRestarts",instance="a"}', value: 1}
          - {labels: '{alertname="SurmiseTransactionsRedone"}', value: 1}
          - {labels: '{alertname="SurmiseCommitsSlow"}', value: 1}
          - {labels: '{alertname="SurmiseRequestsFailing"}', value: 1}
