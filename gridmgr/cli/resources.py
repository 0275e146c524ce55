"""A GridResource as an operator types it."""

from gridmgr.backends.registry import KINDS, backend_class, kind_of
from gridmgr.model.ads import Ad, quote
from gridmgr.model.failures import bad_job
from gridmgr.model.remote import Resource


def resource_of(text: str) -> Resource:
    if (kind := kind_of(text)) is None or len(text.split()) < 2:
        expected = f"a grid type ({', '.join(KINDS)}) and a CE, as in `grid_resource`"
        raise bad_job(f"{text!r} is not {expected}")
    return backend_class(kind).describe(Ad.of({"GridResource": quote(text)})).resource
