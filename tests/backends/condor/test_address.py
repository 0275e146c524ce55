import pytest

from gridmgr.backends.condor import CondorBackend
from gridmgr.model.ads import Ad, quote
from gridmgr.model.failures import FailedError, Severity


def describe(**texts):
    return CondorBackend.describe(Ad.of({name: quote(text) for name, text in texts.items()}))


def test_case_and_spacing_do_not_matter():
    assert describe(GridResource="  CONDOR   ce.org ce.org:9619 ") == describe(
        GridResource="condor ce.org ce.org:9619"
    )


def test_the_copy_is_where_its_id_says():
    target = describe(GridResource="nonsense", GridJobId="Condor  a b:1  07.30")
    assert (target.resource.name, target.remote_id) == ("condor a b:1", "condor a b:1 7.30")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("GridResource", text) for text in ("condor", "condor a", "condor a b c", 'condor a"||true b')),
        *(("GridJobId", text) for text in ("x", "condor a b", "condor a b 1", "condor a b 0.0", "arc a 1.0")),
        ("GridJobId", "condor a b 99999999999.0"),
        ("GridJobId", "condor a b 4294967297.0"),
    ],
)
def test_a_malformed_attribute_is_named(name, text):
    with pytest.raises(FailedError, match=f"^{name} ") as raised:
        describe(**{"GridResource": "condor a b", name: text})
    assert raised.value.failure.severity is Severity.FINAL
