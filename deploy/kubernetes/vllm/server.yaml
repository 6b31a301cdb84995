# docs/judges.md explains the arguments.
apiVersion: apps/v1
kind: Deployment
metadata: {name: vllm}
spec:
  replicas: 1
  strategy: {type: Recreate} # An update needs no spare GPU. The pools wait for the server meanwhile.
  progressDeadlineSeconds: 3600
  selector: {matchLabels: {app.kubernetes.io/name: vllm}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: vllm}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # The Service would set VLLM_PORT, which vLLM reads as a setting.
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      securityContext: {seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.36.0
          command: [vllm, serve]
          args:
            - Qwen/Qwen3-VL-8B-Instruct
            - --max-model-len=16384
            - --scheduling-policy=priority
            - '--limit-mm-per-prompt={"image":8,"video":0}'
            - '--mm-processor-kwargs={"max_pixels":262144}'
          env:
            - {name: HF_HOME, value: /cache}
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
            - name: VLLM_API_KEY # The same key that the pools send.
              valueFrom: {secretKeyRef: {name: endpoint, key: key}}
          ports: [{name: http, containerPort: 8000}]
          resources:
            requests: {cpu: "4", memory: 24Gi, nvidia.com/gpu: 1}
            limits: {memory: 48Gi, nvidia.com/gpu: 1}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 10, failureThreshold: 180}
          livenessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 30, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 10, timeoutSeconds: 10}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: vllm}
spec:
  selector: {app.kubernetes.io/name: vllm}
  ports: [{name: http, port: 8000, targetPort: http}]
