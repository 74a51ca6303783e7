# A node's models and privacy ledger follow its lease, so all replicas share this volume. It needs file locks.
# Every cluster has ReadWriteOnce, which the pods of one machine can share. For more, see ../kubernetes-shared-storage.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: edge}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: edge}
spec:
  replicas: 3
  selector: {matchLabels: {app: edge}}
  template:
    metadata: {labels: {app: edge}}
    spec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {labelSelector: {matchLabels: {app: edge}}, topologyKey: kubernetes.io/hostname}
      containers:
        - name: edge
          image: fedlark
          args: [edge]
          env:
            - {name: FEDLARK_CLOUD, value: "gateway:50051"}
            - {name: FEDLARK_SHARE, value: updates}
            - {name: FEDLARK_READY_FILE, value: /tmp/ready}
          # No liveness probe: an agent without a cloud keeps dialling, and a restart would not help it.
          # An agent that cannot write its state exits before it dials, and so is never ready.
          readinessProbe: {exec: {command: [test, -e, /tmp/ready]}}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: state, mountPath: /var/lib/fedlark/edge}
            - {name: edge-access, mountPath: /var/lib/fedlark/edge-access, readOnly: true}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: edge}}
        - {name: edge-access, secret: {secretName: edge-access}}
