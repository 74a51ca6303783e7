# See docs/deploy.md. The secrets come from make_secrets.py.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fedlark
resources: [namespace.yaml, redis.yaml, optimizer.yaml, cloud.yaml, edge.yaml, network.yaml]
images:
  - name: fedlark
    newName: fedlark # Your registry's name for the image that the Dockerfile builds.
    newTag: 0.2.0
patches:
  - path: hardening.yaml
    target: {kind: Deployment}
