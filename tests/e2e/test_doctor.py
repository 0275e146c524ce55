"""`gridmgr doctor`, in set-ups that a new operator could make."""

import re

import pytest

from tests.lab import secure_ce as secure
from tests.lab.asking import assert_only, examine, faults
from tests.lab.pki import HOUR, write_secret
from tests.lab.pool import PORTS, new_folder
from tests.lab.site import Site
from tests.lab.waiting import wait_until

CE_STEPS = ["name", "connection", "collector", "schedd", "schedd connection"]
CE_STEPS += ["trust", "authentication", "authorisation"]


@pytest.fixture(scope="module")
def site(lab):
    with Site(config=secure.CLIENT, ces=0) as site:
        yield site


@pytest.fixture
def configure(site, cleanup):
    """Changes the files, and not the running daemons."""

    def write(text, name="95-test"):
        file = site.local.dir / f"config.d/{name}.conf"
        if file.exists():
            cleanup.callback(file.write_text, file.read_text())
        else:
            cleanup.callback(file.unlink)
        site.local.configure(text, name)
        return file

    return write


def secret(content):
    return str(write_secret(new_folder("alice") / "secret", content, "alice"))


def test_a_sound_host_passes(site):
    shown = site.cli("doctor").stdout
    assert "the schedd takes condor@" in shown
    for step in ("configuration", "snippet", "permissions", "state folder", "daemon", "schedd", "rights"):
        assert re.search(rf"^ok +{step}  ", shown, re.MULTILINE)


@pytest.mark.parametrize(
    ("text", "step", "pattern"),
    [
        (
            "GRIDMGR_REMOVE_GRACE = 5m",
            "configuration",
            r"GRIDMGR_REMOVE_GRACE \(.*95-test.conf, line 1\) is '5m'",
        ),
        ("GRIDMGR_CLAIM true", "configuration", r"95-test.conf"),
        ("GRIDMGR_CLAIM = Owner = 'alice'", "configuration", r"GRIDMGR_CLAIM \(.*95-test.conf"),
        ("GRIDMANAGER_SELECTION_EXPR = Owner", "snippet", r"95-test.conf.* apart.* last in config.d"),
        ("GRIDMGR_STATE_DIR = /home/alice", "state folder", "/home/alice is not empty"),
        ("JOB_QUEUE_LOG = /lab/job_queue.log", "queue log", "cannot read /lab/job_queue.log: No such file"),
    ],
    ids=["unit", "syntax", "claim", "overridden", "state folder", "queue log"],
)
def test_a_bad_setting_is_named(site, configure, text, step, pattern):
    configure(text)
    assert_only(faults(site), step, pattern)


def test_a_missing_snippet(site, configure):
    configure("", "50-manager")
    assert_only(faults(site), "snippet", "snippet is missing.*gridmgr condor-config")


def test_a_configuration_that_is_not_there(site):
    assert_only(faults(site, env={"CONDOR_CONFIG": "/lab/nowhere"}), "configuration", "/lab/nowhere")
    done = site.cli("status", env={"CONDOR_CONFIG": "/lab/nowhere"}, check=False)
    assert done.stderr.endswith("Error: CONDOR_CONFIG names /lab/nowhere, which cannot be read\n")


def test_a_user_is_not_told_to_mend_a_sound_host(site):
    assert_only(faults(site, user="alice"), "account", "as root")


def test_a_file_that_any_user_can_change(site, configure):
    (file := configure("")).chmod(0o666)
    assert_only(faults(site), "permissions", f"every user can change {file}")


def test_a_new_host_is_led_step_by_step_with_the_daemon_down(make_site):
    site = make_site("stock", "SCHEDD.DENY_WRITE = condor@*", ces=0)
    site.configure_manager("gridmgr")
    found = faults(site)
    assert list(found) == ["selection", "rights", "daemon"]
    assert "Fix: Once the snippet is in place, run `condor_reconfig`" in found["selection"]
    assert "ALLOW_WRITE" in found["rights"]

    site.local.reconfig("", "90-pool")
    assert_only(faults(site), "daemon", "systemctl start gridmgr")
    with site.local.frozen():  # on a busy host, an earlier step may take that long too
        assert "frozen" in wait_until(lambda: faults(site, "--timeout", "5").get("schedd"))
    site.local.stop()
    assert "Start HTCondor" in faults(site)["schedd"]


@pytest.fixture(scope="module")
def ce(issuer):
    with secure.SecureCe(issuer, config="SCHEDD.DENY_WRITE = griduser@*", slots=0) as ce:
        yield ce


def test_a_sound_ce_passes_every_step(site, ce, issuer, pki):
    for part, content in (("token", issuer.token()), ("proxy", pki.proxy().pem)):
        checks = examine(site, ce.resource, f"--{part}", secret(content), user="alice")
        assert [check["step"] for check in checks if check["passed"]] == ["resource", part, *CE_STEPS]


@pytest.mark.parametrize(
    ("resource", "step", "pattern"),
    [
        ("htcondor {name} {pool}", "resource", "is not a grid type"),
        ("condor {name} ce..localhost", "name", "ce..localhost does not resolve"),
        ("condor {name} localhost:{closed}", "connection", "Connection refused.*Check the port"),
        ("condor typo@localhost {pool}", "schedd", "no schedd of that name"),
        ("condor {name} {pool}", "authentication", "unmapped.*--token or --proxy"),
        ("condor {name} {web}", "collector", "Check the port"),
    ],
    ids=["type", "host", "port", "schedd", "no credential", "another service"],
)
def test_a_mistake_in_naming_a_ce(site, ce, issuer, resource, step, pattern):
    resource = resource.format(
        name=ce.schedd_name, pool=ce.address, closed=next(PORTS), web=issuer.url.removeprefix("https://")
    )
    token = [] if resource == ce.resource else ["--token", secret(issuer.token())]
    assert_only(faults(site, resource, *token, user="alice"), step, pattern)


def test_each_fault_of_a_credential_is_told_apart(site, ce, issuer, configure):
    def with_token(*arguments):
        return faults(site, ce.resource, "--token", secret(issuer.token(*arguments)), user="alice")

    assert_only(with_token("alice", -HOUR), "token", "expired 1 h.* ago")
    assert_only(with_token("stranger"), "authentication", "unmapped.*that the CE maps")
    assert_only(with_token("bob"), "authorisation", "schedd takes us for griduser@localhost.*ALLOW_WRITE")
    configure(f"AUTH_SSL_CLIENT_CADIR = {new_folder()}\nAUTH_SSL_CLIENT_USE_DEFAULT_CAS = false")
    assert_only(with_token("alice"), "trust", "not trusted.*AUTH_SSL_CLIENT_CADIR")
