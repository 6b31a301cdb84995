# The `endpoint` profile: every replica of caption and actor shares one vLLM server. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: skysieve
resources: [../base, server.yaml]
patches:
  # More replicas would only lengthen the server's queue.
  - target: {kind: ScaledObject, name: actor}
    patch: '[{"op": "replace", "path": "/spec/maxReplicaCount", "value": 2}]'
configMapGenerator:
  # For every pool, because risk and decode also route and pace by the profile.
  - name: settings
    behavior: merge
    literals:
      - SKYSIEVE_PROFILE=endpoint
      - SKYSIEVE_ENDPOINT=http://vllm.skysieve.svc:8000/v1
      - SKYSIEVE_MODEL=Qwen/Qwen3-VL-8B-Instruct
