# Written by `cargo xtask generate`. Do not edit.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- certificate.yaml
- crds.yaml
- deployment.yaml
- namespace.yaml
- rbac.yaml
- readers.yaml
- services.yaml
