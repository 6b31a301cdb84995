"""deploy/, checked by each file's own tool and against the code. tests/test_docs.py keeps it current."""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import tomllib

import kubernetes_validate
import pytest
import typer
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from deploy.dashboard import PLOTS
from deploy.kafka_access import USERS
from streams.storage.database import CONNECTIONS
from streams.topics import first_topic
from tests.services import require
from tests.support import ROOT
from workers.cli import app
from workers.pools.pipeline import POOLS
from workers.runtime.metrics import CATALOGUE
from workers.settings import PREFIX, Settings

DEPLOY = ROOT / "deploy"
ALERTS = [
    rule
    for group in yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())["groups"]
    for rule in group["rules"]
]
PLOTTED = [query.replace("$__rate_interval", "1m") for plot in PLOTS for query in plot.queries.values()]


def run(tool, *arguments, **variables):
    search = os.pathsep.join([str(ROOT / ".tools/deploy/bin"), os.environ["PATH"]])
    found = require(shutil.which(tool, path=search), f"needs {tool}: deploy/install-tools.sh .tools/deploy")
    done = subprocess.run([found, *arguments], capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_is_a_command(words):
    command, words = typer.main.get_command(app), list(words)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert command.make_context("skysieve", words).params.get("pool", "ingest") in POOLS


def build_manifests(overlay):
    found = {}
    for each in yaml.safe_load_all(run("kustomize", "build", DEPLOY / "kubernetes" / overlay)):
        found.setdefault(each["kind"], {})[each["metadata"]["name"]] = each
        if "." not in each["apiVersion"]:
            kubernetes_validate.validate(each, "1.34", strict=True)
    return found


def test_caption_and_actor_can_share_one_vllm_server():
    found = build_manifests("vllm")
    containers = {
        name: each["spec"]["template"]["spec"]["containers"][0] for name, each in found["Deployment"].items()
    }
    assert [name for name, each in containers.items() if "nvidia.com/gpu" in str(each)] == ["vllm"]
    (settings,) = (each["data"] for name, each in found["ConfigMap"].items() if name.startswith("settings"))
    (port,) = found["Service"]["vllm"]["spec"]["ports"]
    assert settings["SKYSIEVE_PROFILE"] == "endpoint"
    assert settings["SKYSIEVE_ENDPOINT"] == f"http://vllm.skysieve.svc:{port['port']}/v1"
    recipe = re.search(r"^vllm serve (.*?)\n```", (ROOT / "docs/judges.md").read_text(), re.M | re.S)[1]
    assert shlex.split(recipe.replace("\\\n", "")) == containers["vllm"]["args"]
    assert settings["SKYSIEVE_MODEL"] == containers["vllm"]["args"][0]


@pytest.mark.parametrize("overlay", ["base", "gpu"])
def test_the_manifests_build_fit_kubernetes_and_refer_to_each_other(overlay):
    found = build_manifests(overlay)
    assert found["Deployment"].keys() == {*POOLS, "labeler", "console", "uploads", "admin"}
    scaled = {each["spec"]["scaleTargetRef"]["name"] for each in found["ScaledObject"].values()}
    assert scaled == set(POOLS) - {"ingest"}
    for name, deployment in found["Deployment"].items():
        (container,) = deployment["spec"]["template"]["spec"]["containers"]
        variables = {each["name"]: each for each in container["env"]}
        secret = variables["SKYSIEVE_KAFKA_PASSWORD"]["valueFrom"]["secretKeyRef"]["name"]
        assert variables["SKYSIEVE_KAFKA_USER"]["value"] == secret == f"skysieve-{name}"
        assert secret in found["KafkaUser"]
        assert ("replicas" in deployment["spec"]) != (name in scaled)
        on_gpu = overlay == "gpu" and name in ("caption", "actor", "uploads")
        assert (
            ("nvidia.com/gpu" in container["resources"]["limits"]) == ("gpu" in container["image"]) == on_gpu
        )
        if name != "admin":
            assert {"livenessProbe", "readinessProbe"} <= container.keys()
            assert_is_a_command(container["args"])


def test_the_compose_file_runs_every_pool_and_opens_only_loopback():
    arguments = ("--file", DEPLOY / "compose.yaml", "--profile", "*", "config")
    services = yaml.safe_load(run("docker-compose", *arguments, POSTGRES_PASSWORD="a", GRAFANA_PASSWORD="b"))
    for name in (*POOLS, "labeler", "console", "uploads"):
        assert_is_a_command(services["services"][name]["command"])
    ports = [port for service in services["services"].values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_every_variable_is_a_setting():
    files = [*DEPLOY.rglob("*.yaml"), *DEPLOY.rglob("*.Dockerfile"), ROOT / "docs/deploy.md"]
    named = {name.lower() for file in files for name in re.findall(rf"{PREFIX}(\w+)", file.read_text())}
    assert {"kafka", "monitor"} < named <= Settings.model_fields.keys()


def test_the_images_pin_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(line.split("==") for line in (DEPLOY / "docker/constraints.txt").read_text().splitlines())
    needs = map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["postgres"]])
    unmet = [need for need in needs if pins.get(canonicalize_name(need.name), "0") not in need.specifier]
    assert unmet == [], "run deploy/docker/pin.sh"


def test_promtool_takes_the_alerts_and_the_dashboards_queries(tmp_path):
    run("promtool", "check", "config", DEPLOY / "monitoring/prometheus.yaml")
    run("promtool", "test", "rules", DEPLOY / "monitoring/alerts.test.yaml")
    rules = [{"record": f"plot:{number}", "expr": query} for number, query in enumerate(PLOTTED)]
    (tmp_path / "plots.yaml").write_text(yaml.safe_dump({"groups": [{"name": "plots", "rules": rules}]}))
    run("promtool", "check", "rules", tmp_path / "plots.yaml")


def test_every_metric_and_label_that_is_named_exists():
    suffixes = {"counter": ["_total"], "gauge": [""], "histogram": ["", "_bucket", "_sum"]}
    labels = {
        family.name + suffix: {*metric._labelnames, "le"}
        for metric in CATALOGUE
        for family in metric.describe()
        for suffix in suffixes[family.type]
    }
    for query in (*PLOTTED, *(alert["expr"] for alert in ALERTS)):
        names = re.findall(r"skysieve_\w+", query)
        assert names and set(names) <= labels.keys(), query
        used = re.findall(r"\w+", " ".join(re.findall(r"by \(.*?\)|\w+!?=\"", query)))
        assert set(used) - {"by"} <= set().union(*map(labels.get, names)), query
    for page in ROOT.glob("docs/*.md"):
        assert set(re.findall(r"`(skysieve_\w+)", page.read_text())) <= labels.keys(), page


def test_each_alert_has_a_test_and_an_entry_in_the_runbook():
    names = [alert["alert"] for alert in ALERTS]
    assert re.findall(r"`(Skysieve\w+)`", (ROOT / "docs/runbook.md").read_text()) == names
    tested = re.findall(r'alertname="(\w+)"', (DEPLOY / "monitoring/alerts.test.yaml").read_text())
    assert set(tested) == set(names)


@pytest.mark.parametrize("pool", POOLS)
def test_a_pools_kafka_user_may_write_each_topic_that_its_code_does(pool):
    modules = [ROOT / "workers/pools" / name for name in {*USERS[pool].joins, pool}]
    files = [
        file for name in modules for file in (*name.glob("*.py"), name.with_suffix(".py")) if file.exists()
    ]
    code = "".join(file.read_text() for file in files)
    code += (ROOT / "streams/ledger/writer.py").read_text() * (pool == "ledger")
    senders = " ".join(
        re.findall(
            r"(?:\([A-Z_]+ if .*?\)|[A-Z_]+)\.message|Routed\(\s*[A-Z_]+(?: if .*? else [A-Z_]+)?", code
        )
    )
    if "admit" in code:
        senders += inspect.getsource(first_topic)
    written = {name.lower().replace("_", "-") for name in re.findall(r"\b[A-Z_]{4,}\b", senders)}
    giving_up = {"dead-letters", "verdicts"} if USERS[pool].joins else set()
    assert written | giving_up == USERS[pool].writes


def test_all_the_pods_that_keda_may_start_fit_in_postgresqls_default_connections():
    base = DEPLOY / "kubernetes/base"
    files = ("scaling.yaml", "pools.yaml", "services.yaml")
    specs = [each["spec"] for name in files for each in yaml.safe_load_all((base / name).read_text())]
    pods = sum(spec.get("maxReplicaCount") or spec.get("replicas", 0) for spec in specs)
    assert 10 < pods * CONNECTIONS <= 80  # Of 100. The rest are for bursts, updates and the operator.
