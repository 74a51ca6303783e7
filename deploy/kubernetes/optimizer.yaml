apiVersion: v1
kind: Service
metadata: {name: optimizer}
spec:
  selector: {app: optimizer}
  ports: [{name: grpc, port: 50052}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: optimizer}
spec:
  replicas: 1
  selector: {matchLabels: {app: optimizer}}
  template:
    metadata: {labels: {app: optimizer}}
    spec:
      containers:
        - name: optimizer
          image: fedlark
          args: [optimizer]
          env:
            - {name: FEDLARK_LISTEN, value: "0.0.0.0:50052"}
          ports: [{containerPort: 50052}]
          # The kubelet's gRPC probe speaks no TLS.
          readinessProbe: {tcpSocket: {port: 50052}}
          livenessProbe: {tcpSocket: {port: 50052}, failureThreshold: 6}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: identity, mountPath: /var/lib/fedlark/optimizer, readOnly: true}
            - {name: published, mountPath: /var/lib/fedlark/optimizer-access}
      volumes:
        - {name: identity, secret: {secretName: optimizer}}
        - {name: published, emptyDir: {}}
