"""A burst to a real ARC CE, beside a client that does nothing but send the same files."""

import json
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection

from gridmgr.backends.arc.adl import ADL, bundle
from tests.bench.figures import Figure, Limit
from tests.bench.measure import authority, bench_site, seconds_until
from tests.bench.shapes import INPUT, shape, small_burst
from tests.lab.arc import PORT, ArcCe
from tests.lab.pki import CA_FOLDER
from tests.lab.site import QUICK

# Jobs wait at the CE, which so spends its time on requests alone.
KEEP_WAITING = "maxjobs = 0 -1 -1 -1 -1"
THREADS = "ARC_GAHP_USE_THREADS = true\n"  # else the stock gahp sends one request at a time
FILES = {"job.sh": QUICK, **INPUT["files"]}
BARE_CONNECTIONS = 8
BARE_BATCH = 25
BARE_JOB = (
    f'<ActivityDescription xmlns="{ADL}">'
    "<Application><Executable><Path>job.sh</Path></Executable></Application>"
    f"<DataStaging>{''.join(f'<InputFile><Name>{name}</Name></InputFile>' for name in FILES)}</DataStaging>"
    "</ActivityDescription>"
).encode()


def new_ce():
    return ArcCe(authority(), KEEP_WAITING, info_seconds=60)


def staging_rate(site, ce):
    """The stock gridmanager holds a job whose connection fails: that one is not waited for."""
    staged = set()

    def all_staged():
        waiting = set(ce.dir.glob("session/*")) - staged
        staged.update(folder for folder in waiting if all((folder / name).exists() for name in FILES))
        return len(staged) + site.local.count("JobStatus == 5") >= site.local.count()

    seconds = seconds_until(all_staged, "the burst is staged", 0.25)
    return (len(staged) - 1) / seconds  # the first job only warms the manager up


def forward(manager, jobs, keyword, make_credential):
    """Jobs per second, and requests for each job."""
    with new_ce() as ce, bench_site(manager, THREADS * (manager == "tuned"), ces=0) as site:
        extra = f"{INPUT['extra']}\n{keyword} = {make_credential(ce)}"
        site.submit(extra, files=INPUT["files"], resource=ce.resource)
        staging_rate(site, ce)
        before = ce.requests()
        site.submit_many(jobs, extra, files=INPUT["files"], resource=ce.resource)
        return staging_rate(site, ce), (ce.requests() - before) / jobs


def bare_rate(jobs, credential):
    """It delegates nothing, and asks for no status."""
    tls = ssl.create_default_context(capath=CA_FOLDER)

    def send_batch(count):
        with closing(HTTPSConnection("localhost", PORT, context=tls)) as connection:

            def ask(method, path, body):
                connection.request(method, f"/arex/rest/1.0/{path}", body, headers)
                reply = connection.getresponse()
                assert reply.status < 300, reply.reason
                return reply.read()

            for job in json.loads(ask("POST", "jobs?action=new", bundle([BARE_JOB] * count)))["job"]:
                for name, content in FILES.items():
                    ask("PUT", f"jobs/{job['id']}/session/{name}", content.encode())

    with new_ce() as ce, ThreadPoolExecutor(BARE_CONNECTIONS) as pool:
        headers = {"Accept": "application/json"}
        if credential == "token":
            headers["Authorization"] = f"Bearer {ce.issuer.token()}"
        else:
            tls.load_cert_chain(ce.proxy_file())
        started = time.monotonic()
        list(pool.map(send_batch, [min(BARE_BATCH, jobs - sent) for sent in range(0, jobs, BARE_BATCH)]))
        return jobs / (time.monotonic() - started)


@shape
def arc(manager, options):
    jobs = small_burst(options)
    credentials = {
        "token": ("scitokens_file", ArcCe.token_file),
        "proxy": ("x509userproxy", ArcCe.proxy_file),
    }
    for name, credential in credentials.items():
        rate, requests = forward(manager, jobs, *credential)
        burst = Figure(f"ARC burst with a {name}", "jobs/s", 2)
        yield burst, rate
        if manager == "gridmgr":
            yield burst, Limit(bare_rate(jobs, name))
        yield Figure(f"requests that ARC saw, {name}", "per job"), requests
