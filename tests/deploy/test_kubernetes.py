import asyncio
import json
import os
import re

import pytest

from longturn import AsyncClient
from tests.deploy.cluster import Kubectl, Pod
from tests.deploy.processes import READY_SECONDS, Processes
from tests.deploy.programs import ROOT, output
from tests.support.waiting import until

SERVICES = ["gateway", "agent-runner", "notifier", "pool-refunds"]
ELSEWHERE = Pod("elsewhere", {}, {}, "elsewhere")


@pytest.fixture(scope="module")
def manifests(tmp_path_factory):
    return Kubectl(tmp_path_factory.mktemp("kubectl")).render("k8s/overlays/try-keda")


@pytest.fixture(scope="module")
def scaler(manifests):
    """The ScaledObject's pod, and its trigger's settings."""
    (scaled,) = manifests.of("ScaledObject").values()
    (trigger,) = scaled["spec"]["triggers"]
    return manifests.pods[scaled["spec"]["scaleTargetRef"]["name"]], trigger["metadata"]


def bare(pod, **changes):
    """The pod as its controller would make it."""
    volumes = [*pod.spec.get("volumes", ()), {"name": "data", "emptyDir": {}}]
    spec = pod.spec | {"volumes": volumes} | changes
    return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec})


async def test_a_real_api_server_admits_everything_under_restricted_security(manifests, tmp_path):
    kubectl = Kubectl(tmp_path)
    with kubectl.server():
        await until(lambda: kubectl("get", "--raw=/readyz").returncode == 0, READY_SECONDS)
        output(kubectl("apply", "--warnings-as-errors", "--kustomize", "k8s/overlays/try"))
        create = ["create", "--namespace=longturn", "--dry-run=server", "--filename=-"]
        output(kubectl(*create, stdin="\n".join(map(bare, manifests.pods.values()))))
        as_root = kubectl(*create, stdin=bare(manifests.pods["gateway"], securityContext={}))
        (tmp_path / "kustomization.yaml").write_text(json.dumps(_with("sandbox", tmp_path)))
        output(kubectl("create", "namespace", "sandboxed"))
        apply = ["apply", "--warnings-as-errors", "--namespace=sandboxed", "--kustomize", tmp_path]
        assert "deployment.apps/pool-sandbox created" in output(kubectl(*apply))
    assert 'forbidden: violates PodSecurity "restricted' in as_root.stderr


def _with(component, directory):
    k8s = os.path.relpath(ROOT / "k8s", directory)
    return {"resources": [f"{k8s}/base"], "components": [f"{k8s}/components/{component}"]}


def test_every_container_is_bounded_and_read_only(manifests):
    for pod in manifests.pods.values():
        assert pod.spec["automountServiceAccountToken"] is False
        for container in [pod.main, *pod.spec.get("initContainers", ())]:
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert container["resources"]["requests"].keys() == {"cpu", "memory"}
            assert "memory" in container["resources"]["limits"]


def test_only_runners_get_a_federated_identity(tmp_path):
    overlay = _with("federated-identity", tmp_path)
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))

    rendered = Kubectl(tmp_path).render(tmp_path)

    (runner,) = (pod for pod in rendered.pods.values() if "serviceAccountToken" in str(pod.spec))
    assert list(rendered.of("ServiceAccount")) == [runner.spec["serviceAccountName"]]
    volumes = {volume["name"]: volume for volume in runner.spec["volumes"]}
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in runner.main["volumeMounts"]}
    (variable,) = runner.main["env"]
    directory, name = os.path.split(variable["value"])
    assert mounts[directory]["projected"]["sources"][0]["serviceAccountToken"]["path"] == name
    assert "/tmp" in mounts


def test_every_service_has_a_disruption_budget(manifests):
    budgets = manifests.of("PodDisruptionBudget").values()
    covered = [pod.name for each in budgets for pod in manifests.selected(each["spec"]["selector"])]
    assert sorted(covered) == sorted(SERVICES)


@pytest.mark.parametrize("name", SERVICES)
def test_a_pod_is_not_killed_while_it_drains(manifests, name):
    pod = manifests.pods[name]
    pause = pod.main["lifecycle"]["preStop"]["sleep"]["seconds"] if "lifecycle" in pod.main else 0
    assert pod.spec["terminationGracePeriodSeconds"] > pause + int(pod.option("grace"))


def test_executors_are_given_no_secret_but_the_bus(manifests):
    given = manifests.environment(manifests.pods["pool-refunds"].main)
    assert given.keys() == {"LONGTURN_LOG_LEVEL", "LONGTURN_NATS_URL"}


def test_the_policies_keep_executors_from_any_database(manifests):
    executor = manifests.pods["pool-refunds"]
    assert not manifests.allows(executor, manifests.pods["postgres"], 5432)
    for port in (5432, 6432):
        assert not manifests.allows(executor, ELSEWHERE, port)
        assert manifests.allows(manifests.pods["agent-runner"], ELSEWHERE, port)


def test_the_policies_let_every_pod_reach_the_hosts_that_it_names(manifests):
    named = [
        (pod, host, int(port))
        for pod in manifests.pods.values()
        for host, port in re.findall(r"[/@](\w+):(\d+)", str(manifests.environment(pod.main)))
    ]
    assert {host for _, host, _ in named} == {"postgres", "nats", "simulator"}
    for pod, host, port in named:
        assert manifests.allows(pod, manifests.behind(host, port), port), (pod.name, host)


def test_the_policies_open_only_the_gateway_to_other_namespaces(manifests):
    reached = [
        pod.name
        for pod in manifests.pods.values()
        for port in pod.main["ports"]
        if manifests.allows(ELSEWHERE, pod, port["containerPort"])
    ]
    assert reached == ["gateway"]


def test_the_policies_let_prometheus_scrape_every_service(manifests):
    prometheus = Pod("prometheus", {}, {}, "monitoring")
    for name in SERVICES:
        template = manifests.of("Deployment")[name]["spec"]["template"]
        port = int(template["metadata"]["annotations"]["prometheus.io/port"])
        assert manifests.allows(prometheus, manifests.pods[name], port)


def test_keda_can_reach_nats(manifests, scaler):
    service, namespace, _, port = re.split("[.:]", scaler[1]["natsServerMonitoringEndpoint"])
    nats = manifests.behind(service, int(port))
    assert namespace in manifests.of("Namespace")
    assert manifests.allows(Pod("keda", {}, {}, "keda"), nats, int(port))


def test_keda_asks_for_a_pod_for_each_pod_full_of_calls(scaler):
    pod, trigger = scaler
    assert trigger["consumer"] == pod.option("pool")
    assert trigger["lagThreshold"] == pod.option("concurrency")


async def lag(http, nats, trigger):
    """The figure that KEDA's scaler reads, from where it reads it."""
    address = nats.address(trigger["natsServerMonitoringEndpoint"].split(":")[1])
    asked = {"acc": trigger["account"], "consumers": "true", "config": "true"}
    async with http.get(f"http://{address}/jsz", params=asked) as reply:
        (account,) = (await reply.json())["account_details"]
    (stream,) = (each for each in account["stream_detail"] if each["name"] == trigger["stream"])
    (consumer,) = (c for c in stream["consumer_detail"] if c["name"] == trigger["consumer"])
    return consumer["num_pending"] + consumer["num_ack_pending"]


async def test_a_pool_scaled_to_zero_shows_lag_and_then_finishes_a_refund(
    manifests, scaler, programs, database_url, tmp_path
):
    pods = {name: manifests.container(pod) for name, pod in manifests.pods.items()}
    runner, (pool, trigger) = manifests.pods["agent-runner"], scaler
    migration = manifests.container(runner, *runner.spec["initContainers"])
    gateway = f"http://{pods['gateway'].address(8700)}"
    async with (
        Processes(tmp_path, programs, database_url, pods) as processes,
        AsyncClient(gateway, token="try-longturn") as client,
    ):

        async def lags_by(calls):
            return await lag(processes.http, pods["nats"], trigger) == calls

        # Pods start all at once, and only an init container comes before anything.
        for name in pods.keys() - {"postgres", runner.name}:
            processes.start(pods[name])
        processes.start(migration)
        await processes.succeeds(migration)
        processes.start(pods[runner.name])
        await asyncio.gather(
            *(processes.healthy(pods[name]) for name in pods.keys() - {"postgres"})
        )

        await processes.stop(pods[pool.name])
        assert await lags_by(0)
        job = await client.submit("refunds", "Refund order A-1001: it arrived broken.")
        await until(lambda: lags_by(1))

        processes.start(woken := manifests.container(pool))
        (approval,) = (await client.wait(job.id)).waiting_on
        await until(lambda: lags_by(0))  # A call that waits for a person keeps no pod alive.
        await client.approve(job.id, approval.call_id)
        assert "refunded $129.00" in (await client.wait(job.id)).output

        await processes.stop(woken)
        await processes.stop(*(pods[name] for name in SERVICES if name != pool.name))
