apiVersion: apps/v1
kind: Deployment
metadata: {name: labeler}
spec:
  replicas: 1
  strategy: {type: Recreate} # Through Ozone, two would send each label twice.
  selector: {matchLabels: {app.kubernetes.io/component: labeler}}
  template:
    metadata: {labels: {app.kubernetes.io/component: labeler}}
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: skysieve
          image: skysieve
          args: [labeler, serve, --host, 0.0.0.0] # A shadow, until you add --publish.
          resources: {requests: {cpu: 250m, memory: 512Mi}, limits: {memory: 2Gi}}
          env:
            - {name: SKYSIEVE_KAFKA_USER, value: skysieve-labeler}
            - name: SKYSIEVE_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: skysieve-labeler, key: password}}
            - {name: SKYSIEVE_LABELER_KEYS, value: /etc/labeler-keys}
            - name: SKYSIEVE_OZONE_PASSWORD
              valueFrom: {secretKeyRef: {name: ozone, key: password, optional: true}}
          volumeMounts: [{name: keys, mountPath: /etc/labeler-keys, readOnly: true}]
      volumes: [{name: keys, secret: {secretName: labeler-keys, optional: true, defaultMode: 288}}] # 0440
---
apiVersion: v1
kind: Service
metadata: {name: labeler}
spec:
  selector: {app.kubernetes.io/component: labeler}
  ports: [{name: http, port: 8700}]
  publishNotReadyAddresses: true # It still serves its labels while Kafka is away.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: console
  annotations: {skysieve/own-probes: "true"}
spec:
  replicas: 1
  selector: {matchLabels: {app.kubernetes.io/component: console}}
  template:
    metadata:
      labels: {app.kubernetes.io/component: console}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9100"}
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: skysieve
          image: skysieve
          args: [console, --listen, "0.0.0.0:8080"]
          resources: {requests: {cpu: 250m, memory: 512Mi}, limits: {memory: 4Gi}}
          env:
            - {name: SKYSIEVE_KAFKA_USER, value: skysieve-console}
            - name: SKYSIEVE_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: skysieve-console, key: password}}
            - name: SKYSIEVE_CONSOLE_PASSWORD # So that none is made up, and printed in the log.
              valueFrom: {secretKeyRef: {name: console, key: password}}
          ports: [{name: http, containerPort: 8080}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 5, failureThreshold: 60}
          livenessProbe: {tcpSocket: {port: http}, periodSeconds: 30}
          readinessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10}
---
apiVersion: v1
kind: Service
metadata: {name: console}
spec:
  selector: {app.kubernetes.io/component: console}
  ports: [{name: http, port: 8080}]
---
# Uploads and /v1/moderations. The second loads the models, so this is kept apart from the firehose's reader.
apiVersion: apps/v1
kind: Deployment
metadata: {name: uploads}
spec:
  replicas: 0 # Raise it once the Secret `uploads` exists.
  selector: {matchLabels: {app.kubernetes.io/component: uploads}}
  template:
    metadata: {labels: {app.kubernetes.io/component: uploads}}
    spec:
      terminationGracePeriodSeconds: 180
      containers:
        - name: skysieve
          image: skysieve
          args: [worker, ingest, --uploads, "0.0.0.0:8600"]
          resources: {requests: {cpu: "2", memory: 6Gi}, limits: {memory: 12Gi}}
          env:
            - {name: SKYSIEVE_KAFKA_USER, value: skysieve-uploads}
            - name: SKYSIEVE_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: skysieve-uploads, key: password}}
            - name: SKYSIEVE_UPLOAD_TOKEN
              valueFrom: {secretKeyRef: {name: uploads, key: token}}
            - {name: OMP_NUM_THREADS, value: "2"}
            - name: SKYSIEVE_ENDPOINT_KEY
              valueFrom: {secretKeyRef: {name: endpoint, key: key, optional: true}}
---
apiVersion: v1
kind: Service
metadata: {name: uploads}
spec:
  selector: {app.kubernetes.io/component: uploads}
  ports: [{name: http, port: 8600}]
---
# For `kubectl exec deploy/admin -- skysieve ...`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: admin
  annotations: {skysieve/own-probes: "true"}
spec:
  replicas: 1
  selector: {matchLabels: {app.kubernetes.io/component: admin}}
  template:
    metadata: {labels: {app.kubernetes.io/component: admin}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: skysieve
          image: skysieve
          command: [sleep, infinity]
          resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {memory: 10Gi}}
          env:
            - {name: SKYSIEVE_KAFKA_USER, value: skysieve-admin}
            - name: SKYSIEVE_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: skysieve-admin, key: password}}
            - {name: SKYSIEVE_LABELER_KEYS, value: /etc/labeler-keys}
            - name: SKYSIEVE_ENDPOINT_KEY
              valueFrom: {secretKeyRef: {name: endpoint, key: key, optional: true}}
          volumeMounts: [{name: keys, mountPath: /etc/labeler-keys, readOnly: true}]
      volumes: [{name: keys, secret: {secretName: labeler-keys, optional: true, defaultMode: 288}}] # 0440
