# Every pool a container of its own on one machine, with Kafka, PostgreSQL, Prometheus and Grafana.
# See docs/deploy.md. Only loopback ports are published.
name: skysieve

x-environment: &environment
  SKYSIEVE_KAFKA: kafka:19092
  SKYSIEVE_DATABASE: postgresql+psycopg://skysieve@postgres/skysieve
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}

x-skysieve: &skysieve
  image: skysieve:0.1.0
  pull_policy: never
  environment: *environment
  env_file: [{path: skysieve.env, required: false}]
  volumes: [state:/state, cache:/cache]
  depends_on:
    kafka: {condition: service_healthy}
    postgres: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9100/readyz')"]
    start_period: 30m
  restart: unless-stopped
  stop_grace_period: 30m
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

services:
  ingest:
    <<: *skysieve
    command: [worker, ingest, "${SOURCE:-bluesky}"]
  decode: {<<: *skysieve, command: [worker, decode]}
  caption: {<<: *skysieve, command: [worker, caption]}
  risk: {<<: *skysieve, command: [worker, risk]}
  actor: {<<: *skysieve, command: [worker, actor]}
  trend: {<<: *skysieve, command: [worker, trend]}
  ledger: {<<: *skysieve, command: [worker, ledger]}

  labeler:
    <<: *skysieve
    profiles: [labeler]
    command: [labeler, serve, --host, 0.0.0.0] # A shadow, until you add --publish.
    ports: ["127.0.0.1:8700:8700"]

  uploads:
    <<: *skysieve
    profiles: [uploads] # It needs SKYSIEVE_UPLOAD_TOKEN in skysieve.env.
    command: [worker, ingest, --uploads, "0.0.0.0:8600"]
    ports: ["127.0.0.1:8600:8600"]

  console:
    <<: *skysieve
    command: [console, --listen, "0.0.0.0:8080"]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]

  kafka:
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: POOLS://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: POOLS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: POOLS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: POOLS
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: [kafka:/var/lib/kafka/data]
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/19092"]
      interval: 5s
      start_period: 2m
    restart: unless-stopped

  postgres:
    image: postgres:17.6
    environment:
      POSTGRES_USER: skysieve
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, skysieve]
      interval: 5s
      start_period: 2m
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set GRAFANA_PASSWORD}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    volumes: [./monitoring/dashboard.json:/etc/skysieve/dashboard.json:ro]
    configs:
      - {source: datasource, target: /etc/grafana/provisioning/datasources/skysieve.yaml}
      - {source: dashboards, target: /etc/grafana/provisioning/dashboards/skysieve.yaml}
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

configs:
  datasource:
    content: |
      apiVersion: 1
      datasources: [{name: Prometheus, type: prometheus, access: proxy, url: "http://prometheus:9090"}]
  dashboards:
    content: |
      apiVersion: 1
      providers: [{name: skysieve, type: file, options: {path: /etc/skysieve}}]

volumes: {state: {}, cache: {}, kafka: {}, postgres: {}, prometheus: {}}
