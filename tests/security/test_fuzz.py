"""Seeded damage to good input. Each parser gives a sound value or its own refusal, and no other error."""

import json
import random
from contextlib import suppress
from types import SimpleNamespace

import classad2
import msgspec
import pytest

from gridmgr.admin import protocol
from gridmgr.admin.terms import RefusedError
from gridmgr.backends import manifest, sandbox
from gridmgr.backends.arc import rest
from gridmgr.backends.batch import blahp, status
from gridmgr.backends.batch.address import CopyId
from gridmgr.backends.batch.child import outage
from gridmgr.backends.batch.host import Outcome
from gridmgr.backends.batch.slurm import Slurm
from gridmgr.backends.certificates import der_elements
from gridmgr.backends.condor.clauses import clauses
from gridmgr.backends.registry import backend_class, kind_of
from gridmgr.core.endpoints.vetting import vet
from gridmgr.core.queue.log_file import QueueLogFile
from gridmgr.core.queue.mirror import Mirror
from gridmgr.model.ads import Ad, pack_all, quote, unquote
from gridmgr.model.failures import FailedError, Failure
from gridmgr.model.remote import Phase, RemoteStatus, Route
from gridmgr.process.frames import Logged, Raised, Returned, decode_from_worker
from gridmgr.settings.knobs import KNOBS
from gridmgr.workers import expressions
from tests.core.test_mirror import HEADER, cluster
from tests.workers.owner import SETTINGS, Owner

# Among them: digits, a space and letters that Python takes for ASCII's, and bytes that are not UTF-8.
JUNK = [bytes([byte]) for byte in b" \t\r\n\0\\\"'()[]{};=.,:/-@#|%$01\x7f\x80\xff"]
JUNK += [
    text.encode() for text in ("\u0663", "\xb2", "\xa0", "\u212a", "\u017f", "\u2028", "é", "..", "1e999")
]
JUNK += [b"9" * 20, b"9" * 5000, b"\\377", b"undefined"]


def damaged(*samples, count=600):
    """The samples as they are, and then with a few bytes cut, repeated, swapped or put in."""
    yield from samples
    chance = random.Random(1)
    for _ in range(count):
        data = chance.choice(samples)
        for _ in range(chance.choice([1, 1, 2, 4])):
            at, other = chance.randint(0, len(data)), chance.choice(samples)
            start = chance.randrange(len(other))
            piece = chance.choice([b"", other[start : start + 12], *chance.choices(JUNK, k=3)])
            data = data[:at] + piece + data[at + chance.choice([0, 0, 1, 1, 3, 40]) :]
        yield data


def texts(*samples, **options):
    return (data.decode(errors="replace") for data in damaged(*map(str.encode, samples), **options))


def stored(*samples, **options):
    """Those that a schedd could have in its queue."""
    for text in texts(*samples, **options):
        if not {"\n", "\0"} & set(text) and text == text.strip():
            with suppress(classad2.ClassAdException):
                if "A" in classad2.parseOne(f"A = {text}\n", classad2.ParserType.Old):
                    yield text


def accepted(parse, inputs, refusal):
    """Each input that is accepted, with its value. Some must be, and some must be refused."""
    found, refused = [], 0
    for given in inputs:
        try:
            found.append((given, parse(given)))
        except refusal:
            refused += 1
        except Exception as error:
            error.add_note(f"for {given!r:.500}")
            raise
    assert found
    assert refused
    return found


async def test_the_queue_log(tmp_path):
    path = tmp_path / "job_queue.log"
    later = cluster(8, procs=2) + b'104 8.0 JobStatus\n102 8.1\n101 0.1 Owner x\n103 0.1 OsUser "bob"\n'
    for records in damaged(later, count=300):
        path.write_bytes(HEADER + cluster(7) + records)
        source = QueueLogFile(str(path))
        mirror = Mirror(source, lambda *_: None)
        await mirror.sync()
        source.close()
        assert mirror.account(mirror.get("7.0")) == "alice"


def test_the_values_of_an_ad():
    for raw in stored(r'"a \"b\" c\"', "-12", "1.5e3", "true", 'strcat("a", B) =?= {1, [C = 2]}', count=2000):
        ad = pack_all([Ad.of({"A": raw, "B": "1"})])[0].unpack()
        assert dict(ad.items()) == {"A": raw, "B": "1"}
        value = expressions.evaluate("A", ad)
        if ad.string("A") is not None:
            assert ad.string("A") == value, raw
        if ad.integer("A", None) is not None and len(raw) < 19:
            assert ad.integer("A") == value, raw
        assert isinstance(ad.real("A"), float)


def test_any_text_is_quoted_as_one_string():
    for text in texts('a "b" \\" c\\'):
        literal = quote(text)
        assert expressions.evaluate("A", Ad.of({"A": literal})) == unquote(literal), text


@pytest.mark.parametrize(
    ("resource", "job_id"),
    [
        ("condor ce.example ce.example:9619", "condor ce.example ce.example:9619 12.3"),
        ("arc https://ce.example:8443/arex", "arc ce.example abc123"),
        ("batch slurm me@login:22 --rgahp-glite ~/glite", "batch slurm pool_local_7.0_1 slurm/2027/15"),
    ],
)
def test_addresses(resource, job_id):
    def describe(resource, job_id=""):
        values = {"GridResource": resource, "GridJobId": job_id, "GlobalJobId": "local#7.0#1"}
        return backend.describe(Ad.of({name: quote(text) for name, text in values.items()}))

    backend = backend_class(kind_of(resource))
    targets = accepted(describe, texts(resource), FailedError)
    targets += accepted(lambda text: describe(resource, text), texts(job_id), FailedError)
    for text, target in targets:
        assert target.resource.name.isprintable(), text
        assert describe(target.resource.name).resource == target.resource, text
        assert describe(resource, target.remote_id or "").remote_id == target.remote_id, text


@pytest.mark.parametrize(
    "name", ["GridResource", "GridJobId", "GlobalJobId", "x509userproxy", "ScitokensFile", "Iwd", "DiskUsage"]
)
def test_inspection(tmp_path, name):
    owner = Owner(tmp_path)
    samples = '"condor a b"', 'strcat("arc ", "ce", ProcId)', '{"a", 1.5}', "1024", 'substr("é", 1)'
    results = owner.inspect_all([owner.ad(**{name: raw}) for raw in stored(*samples, count=300)])
    assert {type(result) for result in results} <= {Route, Failure}


@pytest.mark.parametrize(
    ("name", "sample", "parse"),
    [
        ("Arguments", "a 'b c' 'it''s'", sandbox.arguments),
        ("Environment", "A=1 'B=2 3'", sandbox.environment),
        ("Env", "A=1;B=2", sandbox.environment),
    ],
)
def test_arguments_and_environments(name, sample, parse):
    for _, words in accepted(lambda text: parse(Ad.of({name: quote(text)})), texts(sample), FailedError):
        assert all(isinstance(word, str) for word in words)


def test_output_lists_and_remaps():
    def outputs(text):
        listed, _, rules = text.partition("|")
        ad = {"Iwd": '"/job"', "TransferOutput": quote(listed), "TransferOutputRemaps": quote(rules)}
        return manifest.outputs(Ad.of(ad), "_")

    for _, found in accepted(outputs, texts("a, b/c, d/|a=b; b = x\\;y; d=https://h/d"), FailedError):
        assert not any(output.name.startswith("/") or ".." in output.name.split("/") for output in found)


@pytest.mark.parametrize("parse", list(dict.fromkeys(knob.parse for knob in KNOBS)))
def test_knob_values(parse):
    samples = "5 * 60", "0.25", "10 MB", "true", "/a/b", "[::1]:9100", "10, ce.example, 5", 'substr("é", 1)'
    for text in texts(*samples, count=300):
        try:
            msgspec.msgpack.encode(parse(text.replace("\0", "")))  # as at a reload
        except ValueError as wanted:
            assert str(wanted).startswith(("a ", "an ", "true or", "PORT or")), repr(text[:200])


def test_frames_from_a_worker():
    seen = RemoteStatus("condor a b 1.0", Phase.IDLE, "IDLE", attrs={"DiskUsage": "1", "ChirpA": '"b"'})
    messages = Returned(msgspec.Raw(msgspec.msgpack.encode(seen))), Logged("info", {"event": "x"})

    def read(data):
        message = decode_from_worker(bytearray(data))
        return isinstance(message, Returned) and msgspec.msgpack.decode(message.value, type=RemoteStatus)

    samples = map(msgspec.msgpack.encode, (*messages, Raised(outage("x").failure)))
    for _, value in accepted(read, damaged(*samples, count=3000), (msgspec.DecodeError, UnicodeDecodeError)):
        if isinstance(vetted := vet(value, SETTINGS), RemoteStatus):
            assert all(name.isascii() and raw.isprintable() for name, raw in vetted.attrs.items())
    assert not vet(msgspec.structs.replace(seen, attrs={"Dis\u212aUsage": "1"}), SETTINGS).attrs


def test_lines_from_blahp():
    def converse(text):
        lines = iter(text.split("\n"))
        child = SimpleNamespace(line=lambda: next(lines, None), write=len, exit_code=int)
        child.lost = lambda detail="": outage(detail)
        ((_, reply),) = blahp._Exchange(child, iter([("key", "1", "BLAH_JOB_STATUS 1 x")])).replies()
        return status._from_blahp(CopyId("pbs", "box", "pbs/1"), reply)

    ad = blahp.escape('[ JobStatus = 4; ExitCode = 3; ExitReason = "a b"; RemoteUserCpu = 1.5 ]')
    results = accepted(converse, texts(f"S\nR\nS 1\n1 0 No\\ Error 4 {ad}", count=2000), FailedError)
    assert results[0][1].attrs["ExitCode"] == "3"
    for text, seen in results:
        for raw in getattr(seen, "attrs", {}).values():
            assert expressions.evaluate(raw, Ad()) is not None, text


def test_listings_from_slurm():
    samples = "15|RUNNING|0:0|1-02:03:04|4|0|node1|name|/job|", "15|COMPLETED|3:0|00:01|1|00:00.5|00:00.1"
    for text in texts(*samples):
        host = SimpleNamespace(is_plain=True, location="", run=lambda *_, **__: Outcome(0, [text], ""))  # noqa: B023
        records = (Slurm(host).listing() or {}) | Slurm(host).accounted(["15"])
        assert records or text not in samples
        for record in records.values():
            seen = status._from_record(CopyId("slurm", "box", "slurm/1/15"), record)
            assert all(expressions.evaluate(raw, Ad()) is not None for raw in seen.attrs.values()), text


def test_replies_from_arc():
    record = {"ComputingActivity": {"State": ["arcrest:RUNNING"], "ExitCode": "0", "Name": "é\\"}}
    sample = json.dumps({"job": [{"status-code": "200", "id": "j1", "info_document": record}]}).encode()
    for _, items in accepted(rest._items, damaged(sample), ValueError):
        assert all(isinstance(item.activity.word, str) and item.failure("x").reason for item in items)


def test_a_ces_requirements():
    scope = classad2.ClassAd({"A": 1, "B": "x"})
    sample = '(A == 1 && (B =?= "&& \\")" || A > 2)) && member(A, {1, 2}) && (A ? true : false)'
    for text, whole in accepted(classad2.ExprTree, texts(sample), (classad2.ClassAdException, ValueError)):
        with suppress(UnicodeDecodeError):  # the bindings cannot give half a character
            if whole.eval(scope) is True:
                assert all(clause.eval(scope) for clause in clauses(whole)), text


def test_voms_attributes():
    for der in damaged(b"\x30\x81\x05\x04\x03abc\x04\x02de"):
        assert all(part in der for part in der_elements(der, 4))


def test_admin_requests():
    samples = (
        b'{"version": 1, "command": "jobs", "states": [], "after": "1.0", "limit": 5, "cluster": 1}',
        b'{"version": 1, "command": "pause", "endpoint": "ce", "exact": true}',
    )
    for _, request in accepted(protocol.parse, damaged(*samples, count=2000), RefusedError):
        assert request.version == 1
        assert protocol.parse(msgspec.json.encode(request)) == request
