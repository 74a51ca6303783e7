# Only the cloud reaches Redis and the optimizer, and nothing reaches an agent.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-from-cloud}
spec:
  podSelector: {matchExpressions: [{key: app, operator: In, values: [redis, optimizer]}]}
  ingress: [{from: [{podSelector: {matchLabels: {app: cloud}}}]}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: none-to-edge}
spec:
  podSelector: {matchLabels: {app: edge}}
  policyTypes: [Ingress]
