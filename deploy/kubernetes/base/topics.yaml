# Written by `make docs`, from deploy/generate.py.
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: uploads
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 6
  config: {cleanup.policy: delete, retention.ms: 259200000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: backlog
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 1
  config: {cleanup.policy: delete, retention.ms: 259200000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: media
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 24
  config: {cleanup.policy: delete, retention.ms: 259200000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: retry
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 12
  config: {cleanup.policy: delete, retention.ms: 259200000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: frames
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 24
  config: {cleanup.policy: delete, retention.ms: 259200000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: posts
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 12
  config: {cleanup.policy: delete, retention.ms: 259200000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: escalations
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 24
  config: {cleanup.policy: delete, retention.ms: 259200000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: media-escalations
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 24
  config: {cleanup.policy: delete, retention.ms: 259200000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: embeddings
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 6
  config: {cleanup.policy: delete, retention.ms: 86400000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: sketches
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 1
  config: {cleanup.policy: delete, retention.ms: 86400000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: verdicts
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 12
  config: {cleanup.policy: delete, retention.ms: 259200000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: lifecycle
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 12
  config: {cleanup.policy: delete, retention.ms: 259200000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: dead-letters
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 1
  config: {cleanup.policy: delete, retention.ms: 604800000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: labels
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 6
  config: {cleanup.policy: delete, retention.ms: 2592000000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: justifications
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 6
  config: {cleanup.policy: delete, retention.ms: 604800000, segment.ms: 86400000, max.message.bytes: 8388608}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: trends
  labels: {strimzi.io/cluster: bus}
spec:
  partitions: 1
  config: {cleanup.policy: delete, retention.ms: 604800000, segment.ms: 86400000, max.message.bytes: 8388608}
