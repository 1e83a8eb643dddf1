# Scales the Deployment `shop`, whose pods each have an agent in the group `shop`.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: shop
spec:
  scaleTargetRef:
    name: shop
  # With no pod there is no log, and so no figure to scale up by.
  minReplicaCount: 1
  maxReplicaCount: 40
  triggers:
    - type: external
      metadata:
        scalerAddress: tailcast.monitoring:7450
        group: shop
        target: requests
        targetValue: "200"
        horizonSeconds: "300"
      authenticationRef:
        name: tailcast
---
# The secret holds a subscriber's TLS directory:
# kubectl create secret generic tailcast-subscriber --from-file DIR
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: tailcast
spec:
  secretTargetRef:
    - {parameter: caCert, name: tailcast-subscriber, key: ca.pem}
    - {parameter: tlsClientCert, name: tailcast-subscriber, key: cert.pem}
    - {parameter: tlsClientKey, name: tailcast-subscriber, key: key.pem}
