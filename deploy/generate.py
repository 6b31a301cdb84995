"""The manifests that follow from the topic table, and the Grafana dashboard. `make docs` writes them."""

import json
from itertools import groupby
from pathlib import Path

import yaml

from deploy.dashboard import dashboard
from deploy.kafka_access import USERS, Access, acls
from streams.bus.kafka.topics import topic_config
from streams.topics import READERS, TOPICS, Topic

DEPLOY = Path(__file__).parent
BROKERS = "bus-kafka-bootstrap.skysieve.svc:9093"  # In full, as KEDA asks from another namespace.
# Events waiting for each replica: four of the pool's batches, so that those in flight scale nothing.
LAG_PER_REPLICA = {"decode": 64, "caption": 64, "risk": 1024, "actor": 512, "trend": 8000, "ledger": 4000}
# With the four other pods, these fit in PostgreSQL's default of 100 connections. See docs/deploy.md.
MAX_REPLICAS = {"decode": 8, "caption": 8, "risk": 4, "actor": 8, "trend": 3, "ledger": 4}


def generated() -> dict[Path, str]:
    manifests = {
        "topics": map(_topic, TOPICS.values()),
        "users": (_user(name, access) for name, access in USERS.items()),
        "scaling": (_scaler(pool, lag) for pool, lag in LAG_PER_REPLICA.items()),
    }
    files = {
        DEPLOY / f"kubernetes/base/{name}.yaml": "# Written by `make docs`, from deploy/generate.py.\n"
        + yaml.safe_dump_all(documents, sort_keys=False, default_flow_style=None, width=110)
        for name, documents in manifests.items()
    }
    return files | {DEPLOY / "monitoring/dashboard.json": json.dumps(dashboard(), indent=1) + "\n"}


def _strimzi(kind: str, name: str, **spec: object) -> dict[str, object]:
    metadata = {"name": name, "labels": {"strimzi.io/cluster": "bus"}}
    return {"apiVersion": "kafka.strimzi.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def _topic(topic: Topic) -> dict[str, object]:
    """Replicas, and how many must be in sync, are the cluster's."""
    return _strimzi("KafkaTopic", topic.name, partitions=topic.partitions, config=topic_config(topic))


def _user(name: str, access: Access) -> dict[str, object]:
    rules = [
        {"resource": _resource(kind, resource), "operations": [acl.operation for acl in rights]}
        for (kind, resource), rights in groupby(acls(access), key=lambda acl: (acl.kind, acl.name))
    ]
    return _strimzi(
        "KafkaUser",
        f"skysieve-{name}",
        authentication={"type": "scram-sha-512"},
        authorization={"type": "simple", "acls": rules},
    )


def _resource(kind: str, name: str) -> dict[str, str]:
    return {"type": kind, "name": name} | ({"patternType": "prefix"} if name.endswith("-") else {})


def _scaler(pool: str, lag: int) -> dict[str, object]:
    triggers = [
        {
            "type": "kafka",
            "authenticationRef": {"name": "kafka"},
            "metadata": {
                "bootstrapServers": BROKERS,
                "sasl": "scram_sha512",
                "tls": "enable",
                "consumerGroup": reader,
                "topic": topic.name,
                "offsetResetPolicy": "earliest",
                "lagThreshold": str(lag),
            },
        }
        for reader in (pool, *(["vision"] if pool == "actor" else []))
        for topic in READERS[reader]
    ]
    # Each change is a rebalance, and each new replica loads its models.
    behavior = {
        "scaleUp": {
            "stabilizationWindowSeconds": 120,
            "policies": [{"type": "Pods", "value": 2, "periodSeconds": 300}],
        },
        "scaleDown": {
            "stabilizationWindowSeconds": 900,
            "policies": [{"type": "Pods", "value": 1, "periodSeconds": 600}],
        },
    }
    spec = {
        "scaleTargetRef": {"name": pool},
        "minReplicaCount": 1,
        "maxReplicaCount": MAX_REPLICAS[pool],
        "advanced": {"horizontalPodAutoscalerConfig": {"behavior": behavior}},
        "triggers": triggers,
    }
    return {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {"name": pool},
        "spec": spec,
    }
