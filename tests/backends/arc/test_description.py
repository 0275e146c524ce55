"""Reading a job's ad: where it goes, and its description in ADL."""

from xml.etree.ElementTree import fromstring

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import given, settings
from hypothesis import strategies as st

from gridmgr.backends.arc import ArcBackend, address, adl, delegation
from gridmgr.model.ads import Ad, quote
from gridmgr.model.failures import Cause, FailedError, Severity
from tests.backends.arc.jobs import make_job, slot_requirement
from tests.failures import failure_of

NAMESPACE = {"": adl.ADL}
TEXT = st.text(st.characters(exclude_categories=["Cc", "Cs", "Cn"]), max_size=20)


def target(**attributes):
    return ArcBackend.describe(Ad.of({name: quote(text) for name, text in attributes.items()}))


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    return lambda **attributes: fromstring(adl.describe(make_job(folder, **attributes)))


def texts(root, path):
    return [element.text or "" for element in root.findall(path, NAMESPACE)]


@pytest.mark.parametrize(
    "endpoint",
    [
        "ce.example",
        "CE.Example:443",
        "https://ce.example/",
        "ce.example/arex",
        "HTTPS://ce.example:443/arex/rest/1.0/",
    ],
)
def test_every_spelling_of_an_endpoint_is_one_resource(endpoint):
    resource = target(GridResource=f" ARC  {endpoint} ").resource
    assert resource.name == "arc https://ce.example:443/arex/rest/1.0"


@pytest.mark.parametrize(
    "endpoint",
    [
        "",
        "http://ce.example",
        "me@ce.example",
        "ce.example:0",
        "ce.example:65536",
        "a..b",
        "300.1.1.1",
        "ce/x?y",
    ],
)
def test_a_malformed_endpoint_is_refused(endpoint):
    failure = failure_of(lambda: target(GridResource=f"arc {endpoint}"))
    assert (failure.severity, failure.cause) == (Severity.FINAL, Cause.BAD_JOB)
    assert failure.reason.startswith("GridResource ")


def test_the_copy_is_where_its_id_says():
    found = target(GridResource="arc new.example", GridJobId="arc old.example:8443 abc")
    assert found.resource == target(GridResource="arc old.example:8443").resource
    for bad in ("x", "arc old.example", "arc old.example ../abc", "condor a b 1.0"):
        assert "GridJobId" in failure_of(lambda: target(GridResource="arc a", GridJobId=bad)).reason  # noqa: B023


@given(st.lists(st.sampled_from([*"a1.:/[]-_@%?# é", "::", "xn--", "https://", "rest", "1.0"])).map("".join))
def test_any_endpoint_is_refused_or_has_a_normal_form(endpoint):
    try:
        resource = target(GridResource=f"arc {endpoint}").resource
    except FailedError as error:
        assert error.failure.cause is Cause.BAD_JOB
    else:
        assert target(GridResource=resource.name).resource == resource
        assert httpx.URL(address.base_url(resource)).scheme == "https"


@given(
    st.lists(TEXT.filter(lambda word: not {"$", "`", "\\"} & set(word)), max_size=4),
    TEXT.filter(lambda text: "\\" not in text),
    TEXT.filter(bool),
)
def test_any_text_stays_text(described, arguments, value, queue):
    def joined(*words):
        return " ".join("'" + word.replace("'", "''") + "'" for word in words)

    root = described(Arguments=joined(*arguments), Environment=joined(f"A={value}"), BatchQueue=queue)
    assert texts(root, "Application/Executable/Argument") == arguments
    assert texts(root, "Application/Environment/Value") == [value]
    assert texts(root, "Resources/QueueName") == [queue]


PIECES = [
    "<a>",
    "</a>",
    "<a/>",
    "</Resources>",
    "</ArcResources>",
    "<ArcResources>",
    "<!--",
    "-->",
    "&x;",
    "&#0;",
]
PIECES += ["<![CDATA[", "]]>", "<?x ?>", "<!DOCTYPE a>", '<b xmlns="c"/>', "<ng-adl:d/>", "<e:f/>", "text"]


@given(st.lists(st.sampled_from(PIECES), max_size=5).map("".join))
def test_a_users_xml_is_refused_or_stays_in_its_section(described, xml):
    try:
        root = described(ArcResources=xml)
    except FailedError as error:
        assert error.failure.reason.startswith("ArcResources is not well-formed XML")
    else:
        sections = ["ActivityIdentification", "Application", "Resources", "DataStaging"]
        assert [child.tag for child in root] == [f"{{{adl.ADL}}}{name}" for name in sections]


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"ArcApplication": "<a>" * 5000 + "</a>" * 5000}, "nested more than"),
        ({"ArcResources": "<a/>" * 2_000_000}, "is over"),
        ({"ArcResources": slot_requirement(NumberOfSlots=2, SlotsPerHost=0)}, "SlotsPerHost in ArcResources"),
        ({"ArcResources": slot_requirement(NumberOfSlots="two")}, "'two', which is not a count"),
        ({"Arguments": "x" * 6_000_000}, "is over"),
        ({"Arguments": "a\uffff"}, "only UTF-8 text"),
        ({"TransferOutput": "../up"}, "not in the job's folder"),
        ({"TransferOutput": "@list"}, "read as a list of files"),
        ({"files": {"a/x": "", "b/x": ""}, "TransferInput": "a/x, b/x"}, "have one name"),
    ],
)
def test_what_arc_cannot_take_is_refused_with_the_cause(described, attributes, words):
    failure = failure_of(lambda: described(**attributes))
    assert failure.severity is Severity.FINAL
    assert words in failure.reason


@pytest.mark.parametrize("attributes", [{"Arguments": "a\\tb"}, {"Environment": "A=a\\tb"}])
def test_a_backslash_is_kept_from_the_ces_shell(described, attributes):
    root = described(**attributes)
    assert texts(root, "Application/Executable/*") == [".gridmgr_run"]
    assert not texts(root, "Application/Environment")


def test_arc_resources_wins_over_the_usual_attributes(described):
    own = "<QueueName>own</QueueName><IndividualPhysicalMemory>7</IndividualPhysicalMemory>"
    own += "<SlotRequirement><NumberOfSlots>16</NumberOfSlots></SlotRequirement>"
    root = described(ArcResources=own, BatchQueue="usual", RequestMemory=1, RequestCpus=8)
    assert texts(root, "Resources/QueueName") == ["own"]
    assert texts(root, "Resources/IndividualPhysicalMemory") == ["7"]
    assert texts(root, "Resources/SlotRequirement/*") == ["16", "8"]


@pytest.mark.parametrize(
    ("cpus", "own", "sent"),
    [
        (8, {"NumberOfSlots": 4}, ["4", "4"]),
        (8, {"NumberOfSlots": " 12 "}, [" 12 ", "12"]),
        (8, {"SlotsPerHost": 4}, ["8", "4"]),
        (2, {"SlotsPerHost": 4}, ["4", "4"]),
        (1, {"NumberOfSlots": 4}, ["4"]),
        (1, {"ExclusiveExecution": "true"}, ["1", "1", "true"]),
    ],
)
def test_slots_are_completed_so_that_they_fill_whole_hosts(described, cpus, own, sent):
    root = described(RequestCpus=cpus, ArcResources=slot_requirement(**own))
    assert texts(root, "Resources/SlotRequirement/*") == sent


def test_slots_per_host_may_refer_to_the_number_of_slots(described):
    own = '<SlotRequirement><SlotsPerHost useNumberOfSlots="true"/></SlotRequirement>'
    assert texts(described(RequestCpus=8, ArcResources=own), "Resources/SlotRequirement/*") == ["8", ""]


def test_a_users_element_counts_with_its_namespace_spelled_out(described):
    root = described(ArcResources=f'<QueueName xmlns="{adl.ADL}">own</QueueName>', BatchQueue="usual")
    assert texts(root, "Resources/QueueName") == ["own"]


def test_elements_come_in_the_schemas_order(tmp_path):
    job = make_job(
        tmp_path,
        RequestCpus=2,
        RequestMemory=1,
        BatchQueue="long",
        ArcRte="B, A",
        ArcResources="<WallTime>60</WallTime>" + slot_requirement(ExclusiveExecution="true"),
        ArcApplication="<ng-adl:Priority>7</ng-adl:Priority><WipeTime>60</WipeTime><Input>in</Input>",
        ArcDataStaging="<InputFile><Name>in</Name></InputFile>",
    )
    root = fromstring(adl.describe(job, "d1"))

    def children(path):
        return " ".join(child.tag.partition("}")[2] for child in root.find(path, NAMESPACE))

    assert children("Application") == "Executable Input Output Error WipeTime Priority"
    assert children("Resources") == (
        "RuntimeEnvironment RuntimeEnvironment IndividualPhysicalMemory SlotRequirement QueueName WallTime"
    )
    assert children("Resources/SlotRequirement") == "NumberOfSlots SlotsPerHost ExclusiveExecution"
    assert children("DataStaging") == "InputFile InputFile OutputFile OutputFile DelegationID"
    assert texts(root, "Resources/RuntimeEnvironment/Name") == ["B", "A"]


def test_a_url_that_arc_data_staging_describes_is_described_once(described):
    root = described(
        TransferInput="https://data.example/a, https://data.example/b",
        ArcDataStaging="<InputFile><Name>b</Name><Source><URI>srm://mirror.example/b</URI></Source></InputFile>",
    )
    assert texts(root, "DataStaging/InputFile/Name") == ["job.sh", "a", "b"]
    assert texts(root, ".//Source/URI") == ["https://data.example/a", "srm://mirror.example/b"]


@pytest.fixture(scope="module")
def signing(authority):
    """A proxy, and a CE's request for a delegation."""
    builder = x509.CertificateSigningRequestBuilder(x509.Name([]))
    return authority.proxy(), builder.sign(authority.host().key, hashes.SHA256())


def test_a_delegation_has_the_ces_key_and_no_private_one(signing):
    proxy, request = signing
    answer = delegation.sign(request.public_bytes(Encoding.PEM), proxy.pem)
    made, *chain = x509.load_pem_x509_certificates(answer)
    made.verify_directly_issued_by(proxy.cert)
    assert (made.public_key(), chain) == (request.public_key(), [proxy.cert, *proxy.chain])
    assert made.not_valid_after_utc == proxy.cert.not_valid_after_utc
    assert b"PRIVATE" not in answer


@settings(max_examples=30)
@given(st.integers(30, 120), st.binary(min_size=1, max_size=4), st.booleans())
def test_a_damaged_request_is_signed_or_refused(signing, place, noise, cut):
    proxy, request = signing
    pem = request.public_bytes(Encoding.PEM)
    damaged = pem[:place] + noise + (b"" if cut else pem[place + len(noise) :])
    try:
        answer = delegation.sign(damaged, proxy.pem)
    except ValueError:
        return
    x509.load_pem_x509_certificate(answer).verify_directly_issued_by(proxy.cert)
