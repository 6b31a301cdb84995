"""Real commands on a broker with TLS, SCRAM and its authorizer on, under the manifests' users and ACLs."""

import asyncio
import json
import shutil
import ssl
import subprocess
from contextlib import ExitStack

import pytest
import yaml
from aiokafka import AIOKafkaConsumer
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.admin import CreateAclsRequest

from deploy.kafka_access import USERS
from streams.errors import Misconfigured, Unavailable
from streams.topics import LABELS, TOPICS, Message
from tests.labeling import LABELER, network_post, query
from tests.processes import QuickSkysieve, Skysieve, write_lines
from tests.servers import Pds
from tests.services import free_port, kafka_broker
from tests.support import ROOT, make_resources
from workers.admin.tail import Tail
from workers.runtime.shutdown import Stop
from workers.services.labeler import account

# The numbers of Kafka's protocol.
CODES = {"topic": 2, "group": 3, "Read": 3, "Write": 4, "Describe": 8}
PATTERNS = {"literal": 3, "prefix": 4}
ALLOW = 3


def manifests(name):
    return list(yaml.safe_load_all((ROOT / f"deploy/kubernetes/base/{name}.yaml").read_text()))


def start_broker(folder):
    key, certificate, both = (folder / name for name in ("key.pem", "cert.pem", "both.pem"))
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    login = "org.apache.kafka.common.security.scram.ScramLoginModule required"
    login += ' username=skysieve-root password="root!";'
    return kafka_broker(
        folder / "kafka",
        "listener.security.protocol.map=CLIENT:SASL_SSL,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms=SCRAM-SHA-512",
        "sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512",
        f"listener.name.client.scram-sha-512.sasl.jaas.config={login}",
        "ssl.keystore.type=PEM",
        f"ssl.keystore.location={both}",
        "ssl.truststore.type=PEM",
        f"ssl.truststore.location={certificate}",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:skysieve-root;User:ANONYMOUS",  # The second is the controller's listener.
        *(f"--add-scram=SCRAM-SHA-512=[name=skysieve-{user},password={user}!]" for user in ("root", *USERS)),
    )


async def grant(bus):
    """What Strimzi's user operator would do."""
    for user in manifests("users"):
        for rule in user["spec"]["authorization"]["acls"]:
            for operation in rule["operations"]:
                pattern = PATTERNS[rule["resource"].get("patternType", "literal")]
                resource = CODES[rule["resource"]["type"]], rule["resource"]["name"], pattern
                principal = f"User:{user['metadata']['name']}"
                request = CreateAclsRequest(*resource, principal, "*", CODES[operation], ALLOW)
                assert (await bus._admin._send_request(request)).creation_responses[0][0] == 0


@pytest.fixture(scope="module")
def login(tmp_path_factory):
    """Gives a user's settings."""
    folder = tmp_path_factory.mktemp("secured")

    def settings(user):
        names = {"kafka_user": f"skysieve-{user}", "kafka_password": f"{user}!"}
        return {"state": folder / "state", "kafka": address, "kafka_ca": folder / "cert.pem", **names}

    async def set_up():
        async with make_resources(**settings("root")).open_bus() as bus:
            await grant(bus)

    with start_broker(folder) as address:
        asyncio.run(set_up())
        yield settings


async def consume(settings, topic, until):
    """As an outside consumer would, with none of our code."""
    consumer = AIOKafkaConsumer(
        topic,
        group_id="consumer",
        auto_offset_reset="earliest",
        bootstrap_servers=settings["kafka"],
        security_protocol="SASL_SSL",
        ssl_context=ssl.create_default_context(cafile=settings["kafka_ca"]),
        sasl_mechanism="SCRAM-SHA-512",
        sasl_plain_username=settings["kafka_user"],
        sasl_plain_password=settings["kafka_password"],
    )
    async with consumer, asyncio.timeout(600):
        while not until.items() <= (event := json.loads((await consumer.getone()).value)).items():
            pass
    return event


@pytest.mark.slow
def test_a_file_is_judged_and_its_label_is_read_published_and_withdrawn(login, tmp_path):
    """Only the captioner is a stand-in."""
    post, port = network_post("3aaaaaaaaaaab"), free_port()
    threat = {"uri": post.uri, "cid": post.cid, "text": "I know where you live and I am going to kill you"}
    boat = {"id": "boat", "text": "I drew a boat.", "media": "boat.png"}
    shutil.copy(ROOT / "examples/boat.png", tmp_path)
    rows = write_lines(tmp_path / "posts.jsonl", [threat, boat, {"text": "Lovely weather for a walk today"}])

    def read(topic, **until):
        return asyncio.run(consume(login("consumer"), topic, until))

    def published():
        assert not [each.stderr for each in running if each.process.poll() is not None]
        return [label for label in query(f"http://127.0.0.1:{port}", "*")["labels"] if "neg" not in label]

    with ExitStack() as stack:
        local = {"plc_url": stack.enter_context(Pds()).url, "allow_loopback": True}
        account.init(make_resources(**login("labeler")).settings, LABELER)
        labeler = Skysieve("labeler", "serve", "--publish", "--port", port, **local, **login("labeler"))
        pools = [Skysieve("worker", pool, **login(pool)) for pool in ("decode", "risk", "actor", "ledger")]
        pools.append(QuickSkysieve("worker", "caption", **login("caption")))
        running = [stack.enter_context(each) for each in (labeler, *pools)]
        labeler.until(lambda: "serving labels" in labeler.stderr)
        Skysieve("worker", "ingest", rows, **login("ingest")).finish()

        labeler.until(published)
        assert read("labels", val="threat", neg=False)["uri"] == post.uri
        assert read("justifications", uri="boat")["media"][0]["caption"]
        status = json.loads(Skysieve("status", "--json", **login("console")).finish().stdout)
        (trend,) = (pool for pool in status["pools"] if pool["name"] == "trend")  # Not running yet.
        assert trend["lag"] > 2 and trend["oldest_s"] > 0
        running.append(stack.enter_context(Skysieve("worker", "trend", **login("trend"))))
        assert read("trends", value="threat")["posts"] == 1

        Skysieve("forget", post.uri, **login("admin")).finish()
        assert read("labels", val="threat", neg=True)["uri"] == post.uri
        labeler.until(lambda: not published())
        for each in running:
            assert "refused" not in each.interrupt().stderr


@pytest.mark.slow
async def test_a_pool_cannot_write_labels_and_a_wrong_password_is_named(login):
    async with make_resources(**login("caption")).open_bus() as bus:
        with pytest.raises(Misconfigured, match="refused"):
            await bus.send([Message(LABELS.name, "key", b"{}")])
    with pytest.raises(Unavailable, match="password"):
        async with make_resources(**login("risk") | {"kafka_password": "wrong"}).open_bus():
            pass


@pytest.mark.slow
@pytest.mark.parametrize("name", [None, "x"])
async def test_a_consumer_may_tail_with_or_without_a_name(login, name):
    event, lines = b'{"v": 1, "id": "tailed"}', []
    async with make_resources(**login("trend")).open_bus() as bus:
        await bus.send([Message("trends", "key", event)])
    async with make_resources(**login("consumer")).open_bus(read_only=True) as bus:
        await Tail("trends", name, lines.extend).run(bus, Stop(), until_end=True)
    assert event in lines


@pytest.mark.slow
async def test_strimzi_would_make_the_topics_that_the_pools_do(login):
    topics = {each["metadata"]["name"]: each["spec"] for each in manifests("topics")}
    async with make_resources(**login("root")).open_bus() as bus:
        assert bus._partitions == {name: spec["partitions"] for name, spec in topics.items()}
        (reply,) = await bus._admin.describe_configs(
            [ConfigResource(ConfigResourceType.TOPIC, n) for n in TOPICS]
        )
    for *_, name, entries in reply.resources:
        made = {key: value for key, value, _, source, *_ in entries if source == 1}  # Set on the topic.
        del made["min.insync.replicas"]
        assert made == {key: str(value) for key, value in topics[name]["config"].items()}
