"""GridResource (`arc ENDPOINT`) and GridJobId (`arc ENDPOINT ID`)."""

import re
from functools import lru_cache

import httpx

from gridmgr.backends import evaluate
from gridmgr.model.ads import Ad
from gridmgr.model.failures import bad_job
from gridmgr.model.remote import Handle, Resource, Target

ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}")  # of a job or a delegation: it goes into URLs
_ENDPOINT = re.compile(
    r"(?:https://)?(?P<host>[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63}){0,20}\.?|\[[0-9a-f:.]{2,45}\])"
    r"(?::(?P<port>[0-9]{1,5}))?"
    r"(?P<path>(?:/[a-z0-9_.~-]{0,100}){0,10})",
    re.IGNORECASE | re.ASCII,
)
_VERSIONED = re.compile(r"/rest/[0-9]+\.[0-9]+$")
_BATCH_SIZE = 50  # ARC makes a request's jobs one by one, and a busy CE must be done before the deadline


def describe(ad: Ad) -> Target:
    if remote_id := evaluate.text(ad, "GridJobId").strip():
        words = remote_id.split()
        if len(words) != 3 or words[0].lower() != "arc" or not ID.fullmatch(words[2]):
            raise bad_job(f"GridJobId {remote_id[:200]!r} is not of the form 'arc ENDPOINT ID'")
        return Target(_resource(words[1], "GridJobId"), remote_id)
    return Target(_resource(_endpoint(ad), "GridResource"))


def base_url(resource: Resource) -> str:
    return resource.name.removeprefix("arc ")


def id_prefix(ad: Ad, resource: Resource) -> str:
    """A new GridJobId, less ARC's id. It spells the endpoint as the job does, like the stock manager's."""
    spelled = _endpoint(ad)
    return f"arc {spelled} " if _resource(spelled, "GridResource") == resource else f"{resource.name} "


def arc_id(handle: Handle) -> str:
    """ARC's own id of the copy; empty if it is not known."""
    return handle.remote_id.split()[-1] if handle.remote_id else ""


def _endpoint(ad: Ad) -> str:
    words = evaluate.text(ad, "GridResource").split()
    if not words or words[0].lower() != "arc":
        raise bad_job("GridResource not of type arc")
    if len(words) < 2:
        raise bad_job("GridResource missing server name")
    return words[1]


def _resource(endpoint: str, attribute: str) -> Resource:
    parts = _ENDPOINT.fullmatch(endpoint)
    if not parts or not _is_host(parts["host"]) or not 0 < (port := int(parts["port"] or 443)) < 65536:
        raise bad_job(f"{attribute} names {endpoint[:200]!r}, which is not HOST, HOST:PORT or an https URL")
    path = parts["path"].rstrip("/") or "/arex"
    if not _VERSIONED.search(path):
        path = path.removesuffix("/rest") + "/rest/1.0"
    return Resource("arc", f"arc https://{parts['host'].lower()}:{port}{path}", _BATCH_SIZE)


@lru_cache(maxsize=256)
def _is_host(host: str) -> bool:
    try:
        return bool(httpx.URL(f"https://{host}").host)
    except (httpx.InvalidURL, ValueError):
        return False
