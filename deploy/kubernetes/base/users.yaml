# Written by `make docs`, from deploy/generate.py.
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: skysieve-ingest
  labels: {strimzi.io/cluster: bus}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
    - resource: {type: topic, name: backlog}
      operations: [Describe, Write]
    - resource: {type: topic, name: dead-letters}
      operations: [Describe, Write]
    - resource: {type: topic, name: embeddings}
      operations: [Describe]
    - resource: {type: topic, name: escalations}
      operations: [Describe]
    - resource: {type: topic, name: frames}
      operations: [Describe]
    - resource: {type: topic, name: justifications}
      operations: [Describe]
    - resource: {type: topic, name: labels}
      operations: [Describe]
    - resource: {type: topic, name: lifecycle}
      operations: [Describe, Write]
    - resource: {type: topic, name: media}
      operations: [Describe, Write]
    - resource: {type: topic, name: media-escalations}
      operations: [Describe]
    - resource: {type: topic, name: posts}
      operations: [Describe, Write]
    - resource: {type: topic, name: retry}
      operations: [Describe]
    - resource: {type: topic, name: sketches}
      operations: [Describe]
    - resource: {type: topic, name: trends}
      operations: [Describe]
    - resource: {type: topic, name: uploads}
      operations: [Describe]
    - resource: {type: topic, name: verdicts}
      operations: [Describe]
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: skysieve-uploads
  labels: {strimzi.io/cluster: bus}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
    - resource: {type: topic, name: backlog}
      operations: [Describe]
    - resource: {type: topic, name: dead-letters}
      operations: [Describe]
    - resource: {type: topic, name: embeddings}
      operations: [Describe]
    - resource: {type: topic, name: escalations}
      operations: [Describe]
    - resource: {type: topic, name: frames}
      operations: [Describe]
    - resource: {type: topic, name: justifications}
      operations: [Describe]
    - resource: {type: topic, name: labels}
      operations: [Describe]
    - resource: {type: topic, name: lifecycle}
      operations: [Describe]
    - resource: {type: topic, name: media}
      operations: [Describe, Write]
    - resource: {type: topic, name: media-escalations}
      operations: [Describe]
    - resource: {type: topic, name: posts}
      operations: [Describe]
    - resource: {type: topic, name: retry}
      operations: [Describe]
    - resource: {type: topic, name: sketches}
      operations: [Describe]
    - resource: {type: topic, name: trends}
      operations: [Describe]
    - resource: {type: topic, name: uploads}
      operations: [Describe]
    - resource: {type: topic, name: verdicts}
      operations: [Describe]
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: skysieve-decode
  labels: {strimzi.io/cluster: bus}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
    - resource: {type: group, name: backlog}
      operations: [Describe, Read]
    - resource: {type: group, name: caption}
      operations: [Describe]
    - resource: {type: group, name: decode}
      operations: [Describe, Read]
    - resource: {type: group, name: retry}
      operations: [Describe, Read]
    - resource: {type: group, name: uploads}
      operations: [Read]
    - resource: {type: group, name: vision}
      operations: [Describe]
    - resource: {type: topic, name: backlog}
      operations: [Describe, Read]
    - resource: {type: topic, name: dead-letters}
      operations: [Describe, Write]
    - resource: {type: topic, name: embeddings}
      operations: [Describe]
    - resource: {type: topic, name: escalations}
      operations: [Describe]
    - resource: {type: topic, name: frames}
      operations: [Describe, Write]
    - resource: {type: topic, name: justifications}
      operations: [Describe]
    - resource: {type: topic, name: labels}
      operations: [Describe]
    - resource: {type: topic, name: lifecycle}
      operations: [Describe]
    - resource: {type: topic, name: media}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: media-escalations}
      operations: [Describe]
    - resource: {type: topic, name: posts}
      operations: [Describe, Write]
    - resource: {type: topic, name: retry}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: sketches}
      operations: [Describe]
    - resource: {type: topic, name: trends}
      operations: [Describe]
    - resource: {type: topic, name: uploads}
      operations: [Describe, Read]
    - resource: {type: topic, name: verdicts}
      operations: [Describe, Write]
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: skysieve-caption
  labels: {strimzi.io/cluster: bus}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
    - resource: {type: group, name: caption}
      operations: [Read]
    - resource: {type: topic, name: backlog}
      operations: [Describe]
    - resource: {type: topic, name: dead-letters}
      operations: [Describe, Write]
    - resource: {type: topic, name: embeddings}
      operations: [Describe]
    - resource: {type: topic, name: escalations}
      operations: [Describe]
    - resource: {type: topic, name: frames}
      operations: [Describe, Read]
    - resource: {type: topic, name: justifications}
      operations: [Describe]
    - resource: {type: topic, name: labels}
      operations: [Describe]
    - resource: {type: topic, name: lifecycle}
      operations: [Describe]
    - resource: {type: topic, name: media}
      operations: [Describe, Write]
    - resource: {type: topic, name: media-escalations}
      operations: [Describe]
    - resource: {type: topic, name: posts}
      operations: [Describe, Write]
    - resource: {type: topic, name: retry}
      operations: [Describe]
    - resource: {type: topic, name: sketches}
      operations: [Describe]
    - resource: {type: topic, name: trends}
      operations: [Describe]
    - resource: {type: topic, name: uploads}
      operations: [Describe]
    - resource: {type: topic, name: verdicts}
      operations: [Describe, Write]
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: skysieve-risk
  labels: {strimzi.io/cluster: bus}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
    - resource: {type: group, name: risk}
      operations: [Read]
    - resource: {type: topic, name: backlog}
      operations: [Describe]
    - resource: {type: topic, name: dead-letters}
      operations: [Describe, Write]
    - resource: {type: topic, name: embeddings}
      operations: [Describe, Write]
    - resource: {type: topic, name: escalations}
      operations: [Describe, Write]
    - resource: {type: topic, name: frames}
      operations: [Describe]
    - resource: {type: topic, name: justifications}
      operations: [Describe]
    - resource: {type: topic, name: labels}
      operations: [Describe]
    - resource: {type: topic, name: lifecycle}
      operations: [Describe]
    - resource: {type: topic, name: media}
      operations: [Describe]
    - resource: {type: topic, name: media-escalations}
      operations: [Describe, Write]
    - resource: {type: topic, name: posts}
      operations: [Describe, Read]
    - resource: {type: topic, name: retry}
      operations: [Describe]
    - resource: {type: topic, name: sketches}
      operations: [Describe]
    - resource: {type: topic, name: trends}
      operations: [Describe]
    - resource: {type: topic, name: uploads}
      operations: [Describe]
    - resource: {type: topic, name: verdicts}
      operations: [Describe, Write]
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: skysieve-actor
  labels: {strimzi.io/cluster: bus}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
    - resource: {type: group, name: actor}
      operations: [Read]
    - resource: {type: group, name: vision}
      operations: [Read]
    - resource: {type: topic, name: backlog}
      operations: [Describe]
    - resource: {type: topic, name: dead-letters}
      operations: [Describe, Write]
    - resource: {type: topic, name: embeddings}
      operations: [Describe]
    - resource: {type: topic, name: escalations}
      operations: [Describe, Read]
    - resource: {type: topic, name: frames}
      operations: [Describe]
    - resource: {type: topic, name: justifications}
      operations: [Describe]
    - resource: {type: topic, name: labels}
      operations: [Describe]
    - resource: {type: topic, name: lifecycle}
      operations: [Describe]
    - resource: {type: topic, name: media}
      operations: [Describe]
    - resource: {type: topic, name: media-escalations}
      operations: [Describe, Read]
    - resource: {type: topic, name: posts}
      operations: [Describe]
    - resource: {type: topic, name: retry}
      operations: [Describe]
    - resource: {type: topic, name: sketches}
      operations: [Describe]
    - resource: {type: topic, name: trends}
      operations: [Describe]
    - resource: {type: topic, name: uploads}
      operations: [Describe]
    - resource: {type: topic, name: verdicts}
      operations: [Describe, Write]
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: skysieve-trend
  labels: {strimzi.io/cluster: bus}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
    - resource: {type: group, name: discovery}
      operations: [Read]
    - resource: {type: group, name: trend}
      operations: [Read]
    - resource: {type: topic, name: backlog}
      operations: [Describe]
    - resource: {type: topic, name: dead-letters}
      operations: [Describe, Write]
    - resource: {type: topic, name: embeddings}
      operations: [Describe, Read]
    - resource: {type: topic, name: escalations}
      operations: [Describe]
    - resource: {type: topic, name: frames}
      operations: [Describe]
    - resource: {type: topic, name: justifications}
      operations: [Describe]
    - resource: {type: topic, name: labels}
      operations: [Describe, Read]
    - resource: {type: topic, name: lifecycle}
      operations: [Describe]
    - resource: {type: topic, name: media}
      operations: [Describe]
    - resource: {type: topic, name: media-escalations}
      operations: [Describe]
    - resource: {type: topic, name: posts}
      operations: [Describe]
    - resource: {type: topic, name: retry}
      operations: [Describe]
    - resource: {type: topic, name: sketches}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: trends}
      operations: [Describe, Write]
    - resource: {type: topic, name: uploads}
      operations: [Describe]
    - resource: {type: topic, name: verdicts}
      operations: [Describe, Write]
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: skysieve-ledger
  labels: {strimzi.io/cluster: bus}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
    - resource: {type: group, name: ledger}
      operations: [Read]
    - resource: {type: group, name: letters}
      operations: [Read]
    - resource: {type: topic, name: backlog}
      operations: [Describe]
    - resource: {type: topic, name: dead-letters}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: embeddings}
      operations: [Describe]
    - resource: {type: topic, name: escalations}
      operations: [Describe]
    - resource: {type: topic, name: frames}
      operations: [Describe]
    - resource: {type: topic, name: justifications}
      operations: [Describe, Write]
    - resource: {type: topic, name: labels}
      operations: [Describe, Write]
    - resource: {type: topic, name: lifecycle}
      operations: [Describe, Read]
    - resource: {type: topic, name: media}
      operations: [Describe, Write]
    - resource: {type: topic, name: media-escalations}
      operations: [Describe]
    - resource: {type: topic, name: posts}
      operations: [Describe]
    - resource: {type: topic, name: retry}
      operations: [Describe]
    - resource: {type: topic, name: sketches}
      operations: [Describe]
    - resource: {type: topic, name: trends}
      operations: [Describe]
    - resource: {type: topic, name: uploads}
      operations: [Describe]
    - resource: {type: topic, name: verdicts}
      operations: [Describe, Read, Write]
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: skysieve-labeler
  labels: {strimzi.io/cluster: bus}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
    - resource: {type: group, name: labeler}
      operations: [Read]
    - resource: {type: topic, name: backlog}
      operations: [Describe]
    - resource: {type: topic, name: dead-letters}
      operations: [Describe, Write]
    - resource: {type: topic, name: embeddings}
      operations: [Describe]
    - resource: {type: topic, name: escalations}
      operations: [Describe]
    - resource: {type: topic, name: frames}
      operations: [Describe]
    - resource: {type: topic, name: justifications}
      operations: [Describe, Read]
    - resource: {type: topic, name: labels}
      operations: [Describe, Read]
    - resource: {type: topic, name: lifecycle}
      operations: [Describe]
    - resource: {type: topic, name: media}
      operations: [Describe, Write]
    - resource: {type: topic, name: media-escalations}
      operations: [Describe]
    - resource: {type: topic, name: posts}
      operations: [Describe, Write]
    - resource: {type: topic, name: retry}
      operations: [Describe]
    - resource: {type: topic, name: sketches}
      operations: [Describe]
    - resource: {type: topic, name: trends}
      operations: [Describe]
    - resource: {type: topic, name: uploads}
      operations: [Describe]
    - resource: {type: topic, name: verdicts}
      operations: [Describe, Write]
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: skysieve-console
  labels: {strimzi.io/cluster: bus}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
    - resource: {type: group, name: actor}
      operations: [Describe]
    - resource: {type: group, name: backlog}
      operations: [Describe]
    - resource: {type: group, name: caption}
      operations: [Describe]
    - resource: {type: group, name: decode}
      operations: [Describe]
    - resource: {type: group, name: discovery}
      operations: [Describe]
    - resource: {type: group, name: labeler}
      operations: [Describe]
    - resource: {type: group, name: ledger}
      operations: [Describe]
    - resource: {type: group, name: letters}
      operations: [Describe]
    - resource: {type: group, name: retry}
      operations: [Describe]
    - resource: {type: group, name: risk}
      operations: [Describe]
    - resource: {type: group, name: trend}
      operations: [Describe]
    - resource: {type: group, name: uploads}
      operations: [Describe]
    - resource: {type: group, name: vision}
      operations: [Describe]
    - resource: {type: topic, name: backlog}
      operations: [Describe, Read]
    - resource: {type: topic, name: dead-letters}
      operations: [Describe, Read]
    - resource: {type: topic, name: embeddings}
      operations: [Describe, Read]
    - resource: {type: topic, name: escalations}
      operations: [Describe, Read]
    - resource: {type: topic, name: frames}
      operations: [Describe, Read]
    - resource: {type: topic, name: justifications}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: labels}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: lifecycle}
      operations: [Describe, Read]
    - resource: {type: topic, name: media}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: media-escalations}
      operations: [Describe, Read]
    - resource: {type: topic, name: posts}
      operations: [Describe, Read]
    - resource: {type: topic, name: retry}
      operations: [Describe, Read]
    - resource: {type: topic, name: sketches}
      operations: [Describe, Read]
    - resource: {type: topic, name: trends}
      operations: [Describe]
    - resource: {type: topic, name: uploads}
      operations: [Describe, Read]
    - resource: {type: topic, name: verdicts}
      operations: [Describe, Read, Write]
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: skysieve-admin
  labels: {strimzi.io/cluster: bus}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
    - resource: {type: group, name: actor}
      operations: [Read]
    - resource: {type: group, name: backlog}
      operations: [Read]
    - resource: {type: group, name: caption}
      operations: [Read]
    - resource: {type: group, name: decode}
      operations: [Read]
    - resource: {type: group, name: discovery}
      operations: [Read]
    - resource: {type: group, name: labeler}
      operations: [Read]
    - resource: {type: group, name: ledger}
      operations: [Read]
    - resource: {type: group, name: letters}
      operations: [Read]
    - resource: {type: group, name: retry}
      operations: [Read]
    - resource: {type: group, name: risk}
      operations: [Read]
    - resource: {type: group, name: tail-, patternType: prefix}
      operations: [Read]
    - resource: {type: group, name: trend}
      operations: [Read]
    - resource: {type: group, name: uploads}
      operations: [Read]
    - resource: {type: group, name: vision}
      operations: [Read]
    - resource: {type: topic, name: backlog}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: dead-letters}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: embeddings}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: escalations}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: frames}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: justifications}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: labels}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: lifecycle}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: media}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: media-escalations}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: posts}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: retry}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: sketches}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: trends}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: uploads}
      operations: [Describe, Read, Write]
    - resource: {type: topic, name: verdicts}
      operations: [Describe, Read, Write]
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: skysieve-keda
  labels: {strimzi.io/cluster: bus}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
    - resource: {type: group, name: actor}
      operations: [Describe]
    - resource: {type: group, name: backlog}
      operations: [Describe]
    - resource: {type: group, name: caption}
      operations: [Describe]
    - resource: {type: group, name: decode}
      operations: [Describe]
    - resource: {type: group, name: discovery}
      operations: [Describe]
    - resource: {type: group, name: ledger}
      operations: [Describe]
    - resource: {type: group, name: letters}
      operations: [Describe]
    - resource: {type: group, name: retry}
      operations: [Describe]
    - resource: {type: group, name: risk}
      operations: [Describe]
    - resource: {type: group, name: trend}
      operations: [Describe]
    - resource: {type: group, name: uploads}
      operations: [Describe]
    - resource: {type: group, name: vision}
      operations: [Describe]
    - resource: {type: topic, name: backlog}
      operations: [Describe]
    - resource: {type: topic, name: dead-letters}
      operations: [Describe]
    - resource: {type: topic, name: embeddings}
      operations: [Describe]
    - resource: {type: topic, name: escalations}
      operations: [Describe]
    - resource: {type: topic, name: frames}
      operations: [Describe]
    - resource: {type: topic, name: justifications}
      operations: [Describe]
    - resource: {type: topic, name: labels}
      operations: [Describe]
    - resource: {type: topic, name: lifecycle}
      operations: [Describe]
    - resource: {type: topic, name: media}
      operations: [Describe]
    - resource: {type: topic, name: media-escalations}
      operations: [Describe]
    - resource: {type: topic, name: posts}
      operations: [Describe]
    - resource: {type: topic, name: retry}
      operations: [Describe]
    - resource: {type: topic, name: sketches}
      operations: [Describe]
    - resource: {type: topic, name: trends}
      operations: [Describe]
    - resource: {type: topic, name: uploads}
      operations: [Describe]
    - resource: {type: topic, name: verdicts}
      operations: [Describe]
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: skysieve-consumer
  labels: {strimzi.io/cluster: bus}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
    - resource: {type: group, name: consumer}
      operations: [Read]
    - resource: {type: group, name: tail-, patternType: prefix}
      operations: [Read]
    - resource: {type: topic, name: backlog}
      operations: [Describe]
    - resource: {type: topic, name: dead-letters}
      operations: [Describe]
    - resource: {type: topic, name: embeddings}
      operations: [Describe]
    - resource: {type: topic, name: escalations}
      operations: [Describe]
    - resource: {type: topic, name: frames}
      operations: [Describe]
    - resource: {type: topic, name: justifications}
      operations: [Describe, Read]
    - resource: {type: topic, name: labels}
      operations: [Describe, Read]
    - resource: {type: topic, name: lifecycle}
      operations: [Describe]
    - resource: {type: topic, name: media}
      operations: [Describe]
    - resource: {type: topic, name: media-escalations}
      operations: [Describe]
    - resource: {type: topic, name: posts}
      operations: [Describe]
    - resource: {type: topic, name: retry}
      operations: [Describe]
    - resource: {type: topic, name: sketches}
      operations: [Describe]
    - resource: {type: topic, name: trends}
      operations: [Describe, Read]
    - resource: {type: topic, name: uploads}
      operations: [Describe]
    - resource: {type: topic, name: verdicts}
      operations: [Describe]
