apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: redis}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  selector: {app: redis}
  ports: [{name: redis, port: 6379}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: redis}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: redis}}
  template:
    metadata: {labels: {app: redis}}
    spec:
      containers:
        - name: redis
          image: redis:7.2-bookworm
          command: [redis-server, /access/redis.conf]
          args: [--dir, /data, --appendonly, "yes", --appendfsync, always, --save, "", --maxmemory, 1gb]
          ports: [{containerPort: 6379}]
          readinessProbe: {tcpSocket: {port: 6379}}
          livenessProbe: {tcpSocket: {port: 6379}, failureThreshold: 6}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: access, mountPath: /access, readOnly: true}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: redis}}
        - {name: access, secret: {secretName: redis-access}}
