# A node's models and privacy ledger follow its lease, so all replicas share this volume. It needs file locks.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: edge}
spec:
  accessModes: [ReadWriteMany]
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
      containers:
        - name: edge
          image: fedlark
          args: [edge]
          env:
            - {name: FEDLARK_CLOUD, value: "gateway:50051"}
            - {name: FEDLARK_SHARE, value: updates}
            - {name: FEDLARK_READY_FILE, value: /tmp/ready}
          # No liveness probe: an agent without a cloud keeps dialling, and a restart would not help it.
          readinessProbe: {exec: {command: [test, -e, /tmp/ready]}}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: state, mountPath: /var/lib/fedlark/edge}
            - {name: edge-access, mountPath: /var/lib/fedlark/edge-access, readOnly: true}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: edge}}
        - {name: edge-access, secret: {secretName: edge-access}}
