# KEDA sets the replicas of all but ingest. A grace period covers the batch in hand; a kill loses nothing.
# OMP_NUM_THREADS follows the request, as the libraries would otherwise count the node's cores.
apiVersion: apps/v1
kind: Deployment
metadata: {name: ingest}
spec:
  replicas: 1
  strategy: {type: Recreate} # A second would read the same firehose.
  selector: {matchLabels: {app.kubernetes.io/component: ingest}}
  template:
    metadata: {labels: {app.kubernetes.io/component: ingest}}
    spec:
      terminationGracePeriodSeconds: 120
      containers:
        - name: skysieve
          image: skysieve
          args: [worker, ingest, bluesky]
          resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 2Gi}}
          env:
            - {name: SKYSIEVE_KAFKA_USER, value: skysieve-ingest}
            - name: SKYSIEVE_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: skysieve-ingest, key: password}}
            - name: SKYSIEVE_UPLOAD_TOKEN
              valueFrom: {secretKeyRef: {name: uploads, key: token, optional: true}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: decode}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: decode}}
  template:
    metadata: {labels: {app.kubernetes.io/component: decode}}
    spec:
      terminationGracePeriodSeconds: 1800
      containers:
        - name: skysieve
          image: skysieve
          args: [worker, decode]
          resources: {requests: {cpu: "1", memory: 1Gi}, limits: {memory: 6Gi}}
          env:
            - {name: SKYSIEVE_KAFKA_USER, value: skysieve-decode}
            - name: SKYSIEVE_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: skysieve-decode, key: password}}
            - {name: OMP_NUM_THREADS, value: "1"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: caption}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: caption}}
  template:
    metadata: {labels: {app.kubernetes.io/component: caption}}
    spec:
      terminationGracePeriodSeconds: 1800
      containers:
        - name: skysieve
          image: skysieve
          args: [worker, caption]
          resources: {requests: {cpu: "4", memory: 6Gi}, limits: {memory: 10Gi}}
          env:
            - {name: SKYSIEVE_KAFKA_USER, value: skysieve-caption}
            - name: SKYSIEVE_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: skysieve-caption, key: password}}
            - {name: OMP_NUM_THREADS, value: "4"}
            - name: SKYSIEVE_ENDPOINT_KEY
              valueFrom: {secretKeyRef: {name: endpoint, key: key, optional: true}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: risk}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: risk}}
  template:
    metadata: {labels: {app.kubernetes.io/component: risk}}
    spec:
      terminationGracePeriodSeconds: 120
      containers:
        - name: skysieve
          image: skysieve
          args: [worker, risk]
          resources: {requests: {cpu: "2", memory: 2Gi}, limits: {memory: 4Gi}}
          env:
            - {name: SKYSIEVE_KAFKA_USER, value: skysieve-risk}
            - name: SKYSIEVE_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: skysieve-risk, key: password}}
            - {name: OMP_NUM_THREADS, value: "2"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: actor}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: actor}}
  template:
    metadata: {labels: {app.kubernetes.io/component: actor}}
    spec:
      terminationGracePeriodSeconds: 1800
      containers:
        - name: skysieve
          image: skysieve
          args: [worker, actor]
          resources: {requests: {cpu: "2", memory: 3Gi}, limits: {memory: 8Gi}}
          env:
            - {name: SKYSIEVE_KAFKA_USER, value: skysieve-actor}
            - name: SKYSIEVE_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: skysieve-actor, key: password}}
            - {name: OMP_NUM_THREADS, value: "2"}
            - name: SKYSIEVE_ENDPOINT_KEY
              valueFrom: {secretKeyRef: {name: endpoint, key: key, optional: true}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: trend}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: trend}}
  template:
    metadata: {labels: {app.kubernetes.io/component: trend}}
    spec:
      terminationGracePeriodSeconds: 120
      containers:
        - name: skysieve
          image: skysieve
          args: [worker, trend]
          resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {memory: 2Gi}}
          env:
            - {name: SKYSIEVE_KAFKA_USER, value: skysieve-trend}
            - name: SKYSIEVE_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: skysieve-trend, key: password}}
            - {name: OMP_NUM_THREADS, value: "1"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ledger}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: ledger}}
  template:
    metadata: {labels: {app.kubernetes.io/component: ledger}}
    spec:
      terminationGracePeriodSeconds: 120
      containers:
        - name: skysieve
          image: skysieve
          args: [worker, ledger]
          resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 2Gi}}
          env:
            - {name: SKYSIEVE_KAFKA_USER, value: skysieve-ledger}
            - name: SKYSIEVE_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: skysieve-ledger, key: password}}
