"""The metrics, alert rules and dashboard, with a real Prometheus."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from gridmgr.admin import metrics
from tests.lab import processes
from tests.lab.job import HELD
from tests.lab.pki import write_secret
from tests.lab.pool import PORTS, new_folder
from tests.lab.waiting import PATIENCE, wait_until

CONFIG = Path(__file__).parents[2] / "config"
RULES, RULE_TESTS = CONFIG / "gridmgr-alerts.yml", CONFIG / "gridmgr-alerts.test.yml"
DASHBOARD = CONFIG / "gridmgr-dashboard.json"
SCRAPING = """
global: {{scrape_interval: 1s, evaluation_interval: 1s}}
rule_files: [{rules}]
scrape_configs: [{{job_name: gridmgr, static_configs: [{{targets: ["127.0.0.1:{port}"]}}]}}]
"""
VARIABLES = {"$instance": ".*", "$endpoint": ".*", "$__rate_interval": "5m"}

needs_prometheus = pytest.mark.skipif(
    not shutil.which("promtool"), reason="needs Prometheus: `make test LAB_DEBIAN=1` has it"
)


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def start_prometheus(site, cleanup, target):
    """Returns a function that gives the values of a query."""
    address, scraping = f"127.0.0.1:{next(PORTS)}", site.local.dir / "prometheus.yml"
    scraping.write_text(SCRAPING.format(rules=RULES, port=target))
    options = f"--config.file={scraping}", f"--web.listen-address={address}", "--storage.tsdb.path=samples"
    server = site.local.spawn("prometheus", *options, group="prometheus", log="prometheus.log")
    cleanup.callback(server.wait)
    cleanup.callback(server.kill)
    web = cleanup.enter_context(httpx.Client(base_url=f"http://{address}", timeout=PATIENCE))

    def ready():
        assert server.poll() is None, site.local.log("prometheus.log")
        with suppress(httpx.ConnectError):
            return web.get("/-/ready").is_success

    def query(expression):
        reply = web.get("/api/v1/query", params={"query": expression}).json()
        assert reply["status"] == "success", reply
        return [float(series["value"][1]) for series in reply["data"]["result"]]

    wait_until(ready, "Prometheus is ready")
    return query


def listening(site):
    sockets = processes.each([site.gridmgr_core()], lambda process: process.net_connections("tcp"))
    return [tuple(each.laddr) for found in sockets for each in found if each.status == psutil.CONN_LISTEN]


@needs_prometheus
def test_promtool_accepts_the_rules_and_each_has_a_test():
    promtool("check", "rules", "--lint-fatal", RULES)
    promtool("test", "rules", RULE_TESTS)
    tested = re.findall(r"- alertname: (\w+)", RULE_TESTS.read_text())
    assert tested == re.findall(r"- alert: (\w+)", RULES.read_text())


@needs_prometheus
def test_prometheus_scrapes_all_that_the_dashboard_and_the_rules_use(make_site, pki, cleanup):
    site, port = make_site(config="GRIDMGR_REMOVE_GRACE = 1", slots=0), next(PORTS)
    assert listening(site) == []
    site.local.configure({"GRIDMGR_METRICS": port})
    site.cli("reload")
    assert wait_until(lambda: listening(site)) == [("127.0.0.1", port)]
    query = start_prometheus(site, cleanup, port)

    # Every query is repeated: after a scrape that took over a second there are no samples until the next.
    def wait_for(expression, *values):
        wait_until(lambda: query(expression) == [*values], lambda: f"{expression}: {query(expression)}")

    def wait_for_any(expression):
        wait_until(lambda: query(expression), expression)

    proxy = pki.proxy("alice")
    path = write_secret(new_folder("alice") / "proxy", proxy.pem, "alice")
    removed, *_ = site.submit_many(3, f'+x509userproxy = "{path}"')
    site.submit('+GridJobId = "x"').wait_for(HELD)
    ce = f'endpoint="{site.ce.resource}"'
    wait_for(f'gridmgr_jobs{{{ce}, state="held"}}', 1)
    wait_for(f'gridmgr_jobs{{{ce}, state="idle"}}', 3)
    wait_for("gridmgr_forwarding_seconds_count", 3)
    wait_for('gridmgr_held_jobs{cause="bad_job"}', 1)
    wait_for('gridmgr_holds_total{cause="bad_job"}', 1)
    wait_for(f"gridmgr_credential_expiry_time_seconds{{{ce}}}", proxy.expires)
    wait_for("max(gridmgr_problem)", 0)
    wait_for(f"gridmgr_endpoint_down{{{ce}}}", 0)

    site.ce.stop_schedd()
    removed.remove()
    wait_for(f"gridmgr_orphans{{{ce}}}", 1)
    wait_for(f'ALERTS{{alertname="GridmgrEndpointDown", {ce}}}', 1)
    wait_for_any('gridmgr_errors_total{cause="unreachable"} > 0')
    wait_for_any(f"gridmgr_oldest_status_seconds{{{ce}}} > 0")
    site.cli("pause", site.ce.resource)
    wait_for('up unless on () ALERTS{alertname="GridmgrEndpointDown"}', 1)

    for name in set(re.findall(r"gridmgr_\w+", DASHBOARD.read_text() + RULES.read_text())):
        wait_for_any(name)
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel["targets"]:
            wait_for_any(re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"]))

    with socket.create_connection(("127.0.0.1", port), PATIENCE) as silent:
        page = httpx.get(f"http://127.0.0.1:{port}/metrics", timeout=PATIENCE).text
        assert silent.recv(1) == b""
    promtool("check", "metrics", input=page)
    assert "alice" not in page
    documented = re.findall(r"^\| `(gridmgr_\w+)`", (CONFIG.parent / "docs/monitoring.md").read_text(), re.M)
    assert sorted(documented) == sorted(re.findall(r"^# TYPE (\w+)", page, re.M))


def test_only_the_busiest_ces_have_a_label_of_their_own():
    jobs = {f"ce{number}": number for number in range(10 * metrics.MAX_ENDPOINTS)}
    labels = list(map(metrics.labeller(jobs), jobs))
    assert labels[-metrics.MAX_ENDPOINTS :] == list(jobs)[-metrics.MAX_ENDPOINTS :]
    assert set(labels[: -metrics.MAX_ENDPOINTS]) == {metrics.OTHER}
