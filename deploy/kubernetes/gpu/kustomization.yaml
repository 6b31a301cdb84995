# The `gpu` profile: a GPU for each replica of caption, actor and uploads. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: skysieve
resources: [../base]
patches:
  - {path: gpu.yaml, target: {kind: Deployment, name: caption|actor|uploads}}
  - target: {kind: ScaledObject, name: caption|actor}
    patch: '[{"op": "replace", "path": "/spec/maxReplicaCount", "value": 4}]'
configMapGenerator:
  # For every pool, because risk and decode also route and pace by the profile.
  - {name: settings, behavior: merge, literals: [SKYSIEVE_PROFILE=gpu]}
