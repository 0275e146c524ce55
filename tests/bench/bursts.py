"""Bursts of other shapes than the headline's, each beside the most that the CE can take."""

import os
from contextlib import ExitStack
from statistics import median

from tests.bench import distance, measure
from tests.bench.bare import bare_rate
from tests.bench.figures import Figure, Limit
from tests.bench.measure import bench_site
from tests.bench.shapes import INPUT, shape, small_burst
from tests.lab import knobs, secure_ce
from tests.lab.issuer import serving_issuer
from tests.lab.pki import write_secret
from tests.lab.pool import Pool, new_folder
from tests.lab.site import QUICK

COMMANDS = {
    "executable": "job.sh",
    "arguments": "$(N)",
    "output": "out.$(N)",
    "error": "err.$(N)",
    "transfer_input_files": "data",
    "should_transfer_files": "YES",
}


def empty_the_queues(site):
    measure.wait_until_mirrored(site)
    for pool in (site.local, site.ce):
        pool.run("condor_rm", "-all", check=False)
    measure.seconds_until(lambda: not site.ce.count() and not site.local.count(), "the queues are empty")


def burst_of(
    title, site, jobs, commands=None, files=INPUT["files"], scale=1, unit="jobs/s", rounds=1, **bare
):
    """The manager's rate and then, beside gridmgr only, the bare client's on a CE as empty."""
    commands = COMMANDS | (commands or {})
    extra = knobs.as_text({"N": "$(Process)"} | commands)
    measure.warm_up(site, extra=extra, files=files)
    burst, rates, limits = [], [], []

    def submit():
        burst.extend(site.submit_many(jobs, extra, files=files))

    for number in range(rounds):
        if number:
            empty_the_queues(site)
        rates.append(measure.forwarding_rate(site, jobs, submit))
        if site.manager == "gridmgr":
            empty_the_queues(site)
            limits.append(bare_rate(site, burst[0].folder, commands, jobs, **bare))
    yield Figure(title, unit, 5), median(rates) * scale
    if limits:
        yield Figure(title, unit, 5), Limit(median(limits) * scale)


@shape
def uniform(manager, options):
    with bench_site(manager) as site:
        yield from burst_of("burst of like jobs", site, options.jobs)


def varied_jobs(jobs, proxy=None):
    commands = {
        "initialdir": "job$(N)",
        "executable": "job$(N)/run$(N).sh",
        "MY.Label": '"pilot $(N)"',
        "request_memory": "100 + $(N)",
    }
    files = {}
    for number in range(jobs):
        files |= {f"job{number}/run{number}.sh": f"{QUICK}# {number}\n", f"job{number}/data": "x" * 10_000}
        if proxy:
            files[f"job{number}/proxy"] = proxy
    return commands | ({"x509userproxy": "proxy"} if proxy else {}), files


@shape
def varied(manager, options):
    jobs = max(options.jobs // 2, 1)
    with bench_site(manager) as site:
        yield from burst_of("jobs that differ in program, folder and ad", site, jobs, *varied_jobs(jobs))
    # Delegation makes the CE generate a key for each job.
    jobs = max(options.jobs // 25, 1)
    with bench_site(manager) as site:
        described = varied_jobs(jobs, measure.authority().proxy().pem)
        yield from burst_of("the same, each with its own proxy", site, jobs, *described)


@shape
def sandboxes(manager, options):
    megabytes, jobs = 50, max(options.jobs // 125, 1)
    with bench_site(manager) as site:
        files = {"data": os.urandom(megabytes << 20)}
        # A virtual machine's memory is slow at its first use, which would count against whoever runs first.
        yield from burst_of("sandboxes of 50 MB", site, jobs, None, files, megabytes, "MB/s", rounds=5)


@shape
def credentials(manager, options):
    authority, folder = measure.authority(), new_folder("alice")
    with serving_issuer() as issuer:
        token, proxy = str(folder / "token"), str(folder / "proxy")
        write_secret(token, issuer.token(lifetime=4 * 3600), "alice")
        write_secret(proxy, authority.proxy().pem, "alice")
        kinds = {
            "token": (options.jobs // 2, {"MY.ScitokensFile": f'"{token}"'}, {"BEARER_TOKEN_FILE": token}),
            "proxy": (options.jobs // 25, {"x509userproxy": proxy}, {"X509_USER_PROXY": proxy}),
        }
        for name, (jobs, commands, env) in kinds.items():
            env["_condor_SEC_CLIENT_AUTHENTICATION_METHODS"] = "SCITOKENS" if name == "token" else "SSL"
            with ExitStack() as stack:
                ce = stack.enter_context(secure_ce.SecureCe(issuer, slots=0, brisk=False))
                site = stack.enter_context(bench_site(manager, secure_ce.CLIENT, ces=[ce]))
                yield from burst_of(f"burst with a {name}", site, max(jobs, 1), commands, env=env)


@shape
def distant(manager, options):
    ce = Pool("far", distance.CE_CONFIG, brisk=False)
    with distance.relay(ce.port, 0.1), ce, bench_site(manager, ces=[ce]) as site:
        yield from burst_of("burst to a CE 100 ms away", site, small_burst(options), at_once=12)
