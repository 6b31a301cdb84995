# Written by `make docs`, from deploy/generate.py.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: decode}
spec:
  scaleTargetRef: {name: decode}
  minReplicaCount: 1
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
          policies:
          - {type: Pods, value: 2, periodSeconds: 300}
        scaleDown:
          stabilizationWindowSeconds: 900
          policies:
          - {type: Pods, value: 1, periodSeconds: 600}
  triggers:
  - type: kafka
    authenticationRef: {name: kafka}
    metadata: {bootstrapServers: 'bus-kafka-bootstrap.skysieve.svc:9093', sasl: scram_sha512, tls: enable, consumerGroup: decode,
      topic: media, offsetResetPolicy: earliest, lagThreshold: '64'}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: caption}
spec:
  scaleTargetRef: {name: caption}
  minReplicaCount: 1
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
          policies:
          - {type: Pods, value: 2, periodSeconds: 300}
        scaleDown:
          stabilizationWindowSeconds: 900
          policies:
          - {type: Pods, value: 1, periodSeconds: 600}
  triggers:
  - type: kafka
    authenticationRef: {name: kafka}
    metadata: {bootstrapServers: 'bus-kafka-bootstrap.skysieve.svc:9093', sasl: scram_sha512, tls: enable, consumerGroup: caption,
      topic: frames, offsetResetPolicy: earliest, lagThreshold: '64'}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: risk}
spec:
  scaleTargetRef: {name: risk}
  minReplicaCount: 1
  maxReplicaCount: 4
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
          policies:
          - {type: Pods, value: 2, periodSeconds: 300}
        scaleDown:
          stabilizationWindowSeconds: 900
          policies:
          - {type: Pods, value: 1, periodSeconds: 600}
  triggers:
  - type: kafka
    authenticationRef: {name: kafka}
    metadata: {bootstrapServers: 'bus-kafka-bootstrap.skysieve.svc:9093', sasl: scram_sha512, tls: enable, consumerGroup: risk,
      topic: posts, offsetResetPolicy: earliest, lagThreshold: '1024'}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: actor}
spec:
  scaleTargetRef: {name: actor}
  minReplicaCount: 1
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
          policies:
          - {type: Pods, value: 2, periodSeconds: 300}
        scaleDown:
          stabilizationWindowSeconds: 900
          policies:
          - {type: Pods, value: 1, periodSeconds: 600}
  triggers:
  - type: kafka
    authenticationRef: {name: kafka}
    metadata: {bootstrapServers: 'bus-kafka-bootstrap.skysieve.svc:9093', sasl: scram_sha512, tls: enable, consumerGroup: actor,
      topic: escalations, offsetResetPolicy: earliest, lagThreshold: '512'}
  - type: kafka
    authenticationRef: {name: kafka}
    metadata: {bootstrapServers: 'bus-kafka-bootstrap.skysieve.svc:9093', sasl: scram_sha512, tls: enable, consumerGroup: vision,
      topic: media-escalations, offsetResetPolicy: earliest, lagThreshold: '512'}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: trend}
spec:
  scaleTargetRef: {name: trend}
  minReplicaCount: 1
  maxReplicaCount: 3
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
          policies:
          - {type: Pods, value: 2, periodSeconds: 300}
        scaleDown:
          stabilizationWindowSeconds: 900
          policies:
          - {type: Pods, value: 1, periodSeconds: 600}
  triggers:
  - type: kafka
    authenticationRef: {name: kafka}
    metadata: {bootstrapServers: 'bus-kafka-bootstrap.skysieve.svc:9093', sasl: scram_sha512, tls: enable, consumerGroup: trend,
      topic: embeddings, offsetResetPolicy: earliest, lagThreshold: '8000'}
  - type: kafka
    authenticationRef: {name: kafka}
    metadata: {bootstrapServers: 'bus-kafka-bootstrap.skysieve.svc:9093', sasl: scram_sha512, tls: enable, consumerGroup: trend,
      topic: labels, offsetResetPolicy: earliest, lagThreshold: '8000'}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: ledger}
spec:
  scaleTargetRef: {name: ledger}
  minReplicaCount: 1
  maxReplicaCount: 4
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
          policies:
          - {type: Pods, value: 2, periodSeconds: 300}
        scaleDown:
          stabilizationWindowSeconds: 900
          policies:
          - {type: Pods, value: 1, periodSeconds: 600}
  triggers:
  - type: kafka
    authenticationRef: {name: kafka}
    metadata: {bootstrapServers: 'bus-kafka-bootstrap.skysieve.svc:9093', sasl: scram_sha512, tls: enable, consumerGroup: ledger,
      topic: verdicts, offsetResetPolicy: earliest, lagThreshold: '4000'}
  - type: kafka
    authenticationRef: {name: kafka}
    metadata: {bootstrapServers: 'bus-kafka-bootstrap.skysieve.svc:9093', sasl: scram_sha512, tls: enable, consumerGroup: ledger,
      topic: lifecycle, offsetResetPolicy: earliest, lagThreshold: '4000'}
