apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: cloud}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: cloud}
spec:
  selector: {app: cloud}
  ports: [{name: rest, port: 8000}]
---
# For devices outside the cluster, make this one a LoadBalancer. It must pass TLS through.
apiVersion: v1
kind: Service
metadata: {name: gateway}
spec:
  selector: {app: cloud}
  ports: [{name: grpc, port: 50051}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cloud}
spec:
  # One store has one cloud, so the old pod ends before the new one starts.
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: cloud}}
  template:
    metadata: {labels: {app: cloud}}
    spec:
      containers:
        - name: cloud
          image: fedlark
          args: [cloud]
          env:
            - {name: FEDLARK_RUNS, value: none}
            - {name: FEDLARK_HOST, value: 0.0.0.0}
            - {name: FEDLARK_GATEWAY, value: "0.0.0.0:50051"}
            - {name: FEDLARK_OPTIMIZER, value: "optimizer:50052"}
            - {name: FEDLARK_REDIS_URL, value: "redis://redis:6379"}
            - {name: FEDLARK_REDIS_PASSWORD_FILE, value: /var/lib/fedlark/redis-access/password}
          ports: [{containerPort: 8000}, {containerPort: 50051}]
          startupProbe: {httpGet: {path: /healthz, port: 8000}, periodSeconds: 2, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /healthz, port: 8000}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: 8000}, timeoutSeconds: 5, failureThreshold: 6}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: state, mountPath: /var/lib/fedlark/cloud}
            - {name: identity, mountPath: /var/lib/fedlark/cloud/key.pem, subPath: key.pem, readOnly: true}
            - {name: identity, mountPath: /var/lib/fedlark/cloud/credential, subPath: credential, readOnly: true}
            - {name: identity, mountPath: /var/lib/fedlark/cloud/token, subPath: token, readOnly: true}
            - {name: published, mountPath: /var/lib/fedlark/edge-access}
            - {name: optimizer-access, mountPath: /var/lib/fedlark/optimizer-access, readOnly: true}
            - {name: redis-access, mountPath: /var/lib/fedlark/redis-access, readOnly: true}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: cloud}}
        - {name: identity, secret: {secretName: cloud}}
        - {name: published, emptyDir: {}}
        - {name: optimizer-access, secret: {secretName: optimizer-access}}
        - {name: redis-access, secret: {secretName: redis-access}}
