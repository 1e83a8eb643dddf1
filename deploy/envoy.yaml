# For Envoy 1.39 or later. Each endpoint runs: tailcast agent LOG --orca ITS_ADDRESS:7455
static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: 8080}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: shop
                route_config:
                  virtual_hosts:
                    - {name: shop, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: shop}}]}
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: shop
      load_balancing_policy:
        policies:
          - typed_extension_config:
              name: envoy.load_balancing_policies.client_side_weighted_round_robin
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.load_balancing_policies.client_side_weighted_round_robin.v3.ClientSideWeightedRoundRobin
                enable_oob_load_report: true
                oob_reporting_config: {port_value: 7455}
                oob_reporting_period: 2s
                # How long the last weight stands once an agent is unsure or gone.
                weight_expiration_period: 15s
      load_assignment:
        cluster_name: shop
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 192.0.2.1, port_value: 80}}}
              - endpoint: {address: {socket_address: {address: 192.0.2.2, port_value: 80}}}
              - endpoint: {address: {socket_address: {address: 192.0.2.3, port_value: 80}}}
