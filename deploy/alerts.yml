# Prometheus alerts. Each is grouped by node and service, or by group, so it fires once whether the
# agents, the aggregators or both are scraped.
groups:
  - name: tailcast
    rules:
      - alert: TailcastSaturationAhead
        expr: min by (node, service) (tailcast_saturation_seconds) <= 900
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.node }} may run out of CPU within 15 minutes"

      - alert: TailcastNodeStale
        # A node that has moved to another aggregator is stale only at the first.
        expr: >-
          max by (node, service) (tailcast_state{state="stale"})
          unless on (node, service) tailcast_state{state!="stale"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "No predictions for {{ $labels.service }} on {{ $labels.node }}; is its agent running?"

      - alert: TailcastGroupIncomplete
        # The best-informed replica counts. A node that says goodbye is not expected.
        expr: min by (group) (tailcast_group_nodes_expected - tailcast_group_nodes_reporting) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Nodes of group {{ $labels.group }} are silent, so it cannot scale down; restart their agents, or run tailcast nodes forget"

      - alert: TailcastLogUnreadable
        expr: max by (node, service) (tailcast_state{state="no_log"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The log of {{ $labels.service }} on {{ $labels.node }} cannot be read; run tailcast check there"

      - alert: TailcastUnparsedLines
        # Only agents have these counters.
        expr: >-
          rate(tailcast_unparsed_lines_total[5m])
          / (rate(tailcast_unparsed_lines_total[5m]) + rate(tailcast_requests_total[5m])) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over 1% of the log of {{ $labels.service }} at {{ $labels.instance }} does not parse; has its format changed?"

      - alert: TailcastUnexplainedCpu
        expr: max by (node, service) (tailcast_cpu_unexplained_cores / tailcast_cpu_capacity_cores) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over a quarter of the CPU of {{ $labels.service }} on {{ $labels.node }} goes to something other than its requests"

      - alert: TailcastWorseThanLastValue
        expr: max by (node, service) (tailcast_overall_error_ratio) > 1.1
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "Forecasts for {{ $labels.service }} on {{ $labels.node }} are worse than repeating the last value"
