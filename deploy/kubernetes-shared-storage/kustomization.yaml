# Lets the agents spread over many machines, on storage that they all mount. See docs/deploy.md.
# Kubernetes does not apply fsGroup to such storage by default, so its class must let user 10001 write.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../kubernetes]
patches:
  - target: {kind: PersistentVolumeClaim, name: edge}
    patch: |
      - {op: replace, path: /spec/accessModes, value: [ReadWriteMany]}
      # Unless it is the cluster's default, name the class. It must honour file locks.
      # - {op: add, path: /spec/storageClassName, value: nfs}
  - target: {kind: Deployment, name: edge}
    patch: |
      - {op: remove, path: /spec/template/spec/affinity}
