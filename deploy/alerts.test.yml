# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: saturation fires once for two scrapes, and not for a blip or a distant one
    interval: 1m
    input_series:
      - {series: 'tailcast_saturation_seconds{node="a", service="nginx", job="agent"}', values: 300+0x10}
      - {series: 'tailcast_saturation_seconds{node="a", service="nginx", job="aggregator"}', values: 300+0x10}
      - {series: 'tailcast_saturation_seconds{node="far", service="nginx"}', values: 3600+0x10}
      - {series: 'tailcast_saturation_seconds{node="blip", service="nginx"}', values: 0 0 stale _ 0 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: TailcastSaturationAhead, exp_alerts: []}
      - eval_time: 5m
        alertname: TailcastSaturationAhead
        exp_alerts:
          - exp_labels: {node: a, service: nginx, severity: warning}
            exp_annotations: {summary: nginx on a may run out of CPU within 15 minutes}

  - name: a node is stale only if nobody hears it
    interval: 1m
    input_series:
      - {series: 'tailcast_state{node="a", service="nginx", state="stale"}', values: 1+0x10}
      - {series: 'tailcast_state{node="moved", service="nginx", state="stale", instance="first"}', values: 1+0x10}
      - {series: 'tailcast_state{node="moved", service="nginx", state="forecasting", instance="second"}', values: 1+0x10}
      - {series: 'tailcast_state{node="blind", service="nginx", state="no_log"}', values: 1+0x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: TailcastNodeStale
        exp_alerts:
          - exp_labels: {node: a, service: nginx, severity: warning}
            exp_annotations: {summary: "No predictions for nginx on a; is its agent running?"}
      - eval_time: 6m
        alertname: TailcastLogUnreadable
        exp_alerts:
          - exp_labels: {node: blind, service: nginx, severity: warning}
            exp_annotations: {summary: The log of nginx on blind cannot be read; run tailcast check there}

  - name: a group is incomplete only if every replica misses a node, and not when it scales in
    interval: 1m
    input_series:
      - {series: 'tailcast_group_nodes_expected{group="shop"}', values: 5+0x10}
      - {series: 'tailcast_group_nodes_reporting{group="shop"}', values: 3+0x10}
      - {series: 'tailcast_group_nodes_expected{group="scaled"}', values: 9-1x8}
      - {series: 'tailcast_group_nodes_reporting{group="scaled"}', values: 9-1x8}
      - {series: 'tailcast_group_nodes_expected{group="split", instance="first"}', values: 5+0x10}
      - {series: 'tailcast_group_nodes_reporting{group="split", instance="first"}', values: 1+0x10}
      - {series: 'tailcast_group_nodes_expected{group="split", instance="second"}', values: 5+0x10}
      - {series: 'tailcast_group_nodes_reporting{group="split", instance="second"}', values: 5+0x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: TailcastGroupIncomplete
        exp_alerts:
          - exp_labels: {group: shop, severity: warning}
            exp_annotations: {summary: "Nodes of group shop are silent, so it cannot scale down; restart their agents, or run tailcast nodes forget"}

  - name: unparsed lines fire by their share, also when nothing parses
    interval: 1m
    input_series:
      - {series: 'tailcast_unparsed_lines_total{instance="a", service="nginx"}', values: 0+60x20}
      - {series: 'tailcast_requests_total{instance="a", service="nginx"}', values: 0+0x20}
      - {series: 'tailcast_unparsed_lines_total{instance="few", service="nginx"}', values: 0+60x20}
      - {series: 'tailcast_requests_total{instance="few", service="nginx"}', values: 0+60000x20}
      - {series: 'tailcast_unparsed_lines_total{instance="quiet", service="nginx"}', values: 0+0x20}
      - {series: 'tailcast_requests_total{instance="quiet", service="nginx"}', values: 0+0x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: TailcastUnparsedLines
        exp_alerts:
          - exp_labels: {instance: a, service: nginx, severity: warning}
            exp_annotations: {summary: "Over 1% of the log of nginx at a does not parse; has its format changed?"}

  - name: unexplained CPU is judged against capacity
    interval: 1m
    input_series:
      - {series: 'tailcast_cpu_unexplained_cores{node="a", service="nginx"}', values: 2+0x15}
      - {series: 'tailcast_cpu_capacity_cores{node="a", service="nginx"}', values: 4+0x15}
      - {series: 'tailcast_cpu_unexplained_cores{node="large", service="nginx"}', values: 2+0x15}
      - {series: 'tailcast_cpu_capacity_cores{node="large", service="nginx"}', values: 64+0x15}
    alert_rule_test:
      - eval_time: 12m
        alertname: TailcastUnexplainedCpu
        exp_alerts:
          - exp_labels: {node: a, service: nginx, severity: warning}
            exp_annotations: {summary: Over a quarter of the CPU of nginx on a goes to something other than its requests}

  - name: a tie with last-value is no alert
    interval: 1m
    input_series:
      - {series: 'tailcast_overall_error_ratio{node="a", service="nginx"}', values: 1.4+0x40}
      - {series: 'tailcast_overall_error_ratio{node="tie", service="nginx"}', values: 1.02+0x40}
    alert_rule_test:
      - eval_time: 35m
        alertname: TailcastWorseThanLastValue
        exp_alerts:
          - exp_labels: {node: a, service: nginx, severity: info}
            exp_annotations: {summary: Forecasts for nginx on a are worse than repeating the last value}
