"""A job's description in ADL, the XML language that ARC reads."""

import re
from collections.abc import Iterable
from urllib.parse import quote
from xml.etree.ElementTree import (
    Element,
    ParseError,
    SubElement,
    fromstring,
    indent,
    register_namespace,
    tostring,
)

from gridmgr.backends import evaluate, sandbox
from gridmgr.backends.arc import manifest
from gridmgr.backends.contract import Job
from gridmgr.model.ads import Ad
from gridmgr.model.failures import bad_job

ADL = "http://www.eu-emi.eu/es/2010/12/adl"
NORDUGRID = "http://www.nordugrid.org/es/2011/12/nordugrid-adl"
LARGEST = 5 << 20  # ARC's own default limit
DEEPEST = 16

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LIKE_URL = re.compile("@|[^/]*:")  # ARC parses the name of an upload as a URL
_COUNT = re.compile(r"\s*\+?0*([1-9][0-9]{0,8})\s*")
# The schema's order of the children of Application, Resources, SlotRequirement and DataStaging.
_ORDER = """
    Executable Input Output Error Environment PreExecutable PostExecutable RemoteLogging ExpirationTime
    WipeTime Notification
    OperatingSystem Platform RuntimeEnvironment ParallelEnvironment Coprocessor NetworkInfo NodeAccess
    IndividualPhysicalMemory IndividualVirtualMemory DiskSpaceRequirement RemoteSessionAccess Benchmark
    SlotRequirement QueueName IndividualCPUTime TotalCPUTime WallTime
    NumberOfSlots SlotsPerHost ExclusiveExecution
    InputFile OutputFile
    """
_PLACES = {tag: place for place, tag in enumerate(_ORDER.split())}

register_namespace("ng-adl", NORDUGRID)


def job_name(tag: str) -> str:
    """The tag in characters that pass unchanged through ARC's files and a batch system's."""
    return quote(tag, safe="#@")


def describe(job: Job, delegation: str = "", *, indented: bool = False) -> bytes:
    root = Element("ActivityDescription", xmlns=ADL)
    _add(SubElement(root, "ActivityIdentification"), "Name", job_name(job.handle.tag))
    root.extend(map(_in_order, (_application(job.ad), _resources(job.ad), _staging(job.ad, delegation))))
    if indented:
        indent(root)
    text = tostring(root, encoding="unicode")
    if found := _NOT_XML.search(text):
        around = text[max(0, found.start() - 30) : found.end() + 30]
        raise bad_job(f"ARC takes only UTF-8 text without control characters, not {around!r}")
    if len(data := text.replace("\r", "&#13;").encode()) > LARGEST:
        raise bad_job(f"The job's ARC description is over {LARGEST} bytes")
    return data


def preview(job: Job, delegation: str) -> str:
    text = describe(job, delegation, indented=True)
    if script := manifest.launcher(job.ad):
        text += f"\n\n# The input {manifest.LAUNCHER}:\n".encode() + script
    return text.decode()


def bundle(descriptions: Iterable[bytes]) -> bytes:
    return b"<ActivityDescriptions>" + b"".join(descriptions) + b"</ActivityDescriptions>"


def name_in(description: bytes) -> str | None:
    """The job name in a description that `describe` wrote, where it is the first text."""
    found = re.search(rb"<ActivityIdentification><Name>([!-;=-~]*)<", description)
    return found[1].decode() if found else None


def _application(ad: Ad) -> Element:
    section = Element("Application")
    executable = SubElement(section, "Executable")
    launched = manifest.launcher(ad)
    program, *arguments = [manifest.LAUNCHER] if launched else manifest.command(ad)
    _add(executable, "Path", program)
    for argument in arguments:
        _add(executable, "Argument", argument)
    if not launched and (stdin := manifest.stdin(ad)):
        _add(section, "Input", stdin)
    for tag, (attribute, name) in zip(("Output", "Error"), manifest.STREAMS, strict=True):
        if sandbox.stream(ad, attribute):
            _add(section, tag, name)
    for name, value in manifest.environment(ad)[0].items():
        variable = SubElement(section, "Environment")
        _add(variable, "Name", name)
        _add(variable, "Value", value)
    section.extend(_users_xml(ad, "ArcApplication"))
    return section


def _resources(ad: Ad) -> Element:
    """What ArcResources says wins over what the usual attributes say."""
    section = Element("Resources")
    section.extend(_users_xml(ad, "ArcResources"))
    if (cpus := _number(ad, "RequestCpus") or 1) > 1 or section.find("SlotRequirement") is not None:
        _complete_slots(_ensure(section, "SlotRequirement"), cpus)
    if megabytes := _number(ad, "RequestMemory"):
        _ensure(section, "IndividualPhysicalMemory", megabytes << 20)
    if queue := evaluate.text(ad, "BatchQueue"):
        _ensure(section, "QueueName", queue)
    for name, *options in map(str.split, sandbox.file_list(ad, "ArcRte")):
        runtime = SubElement(section, "RuntimeEnvironment")
        _add(runtime, "Name", name)
        for option in options:
            _add(runtime, "Option", option)
    return section


def _complete_slots(slots: Element, cpus: int) -> None:
    """ADL requires NumberOfSlots, and ARC that SlotsPerHost divides it."""
    total, per_host = _count(slots.find("NumberOfSlots")), _count(slots.find("SlotsPerHost"))
    _ensure(slots, "NumberOfSlots", per_host if per_host and cpus % per_host else cpus)
    if cpus > 1 or not total:
        _ensure(slots, "SlotsPerHost", total if total % cpus else cpus)
    _in_order(slots)


def _count(element: Element | None) -> int:
    """0 if the user gives none. ARC divides by the count, unchecked."""
    if element is None or element.get("useNumberOfSlots") in ("true", "1"):
        return 0
    if not (found := _COUNT.fullmatch(text := element.text or "")):
        raise bad_job(f"{element.tag} in ArcResources is {text[:80]!r}, which is not a count of 1 or more")
    return int(found[1])


def _staging(ad: Ad, delegation: str) -> Element:
    section = Element("DataStaging")
    users = _users_xml(ad, "ArcDataStaging")
    described = {(element.tag, element.findtext("Name")) for element in users}
    if delegation:
        _add(section, f"{{{NORDUGRID}}}DelegationID", delegation)
    for source in manifest.inputs(ad).files:
        if not (source.url and ("InputFile", source.name) in described):
            name = f"./{source.name}" if _LIKE_URL.match(source.name) else source.name
            element = _file(section, "InputFile", name, "Source", source.url)
            if source.executable:
                _add(element, "IsExecutable", "true")
    for target in manifest.outputs(ad):
        if not (target.url and ("OutputFile", target.name) in described):
            for upload in _file(section, "OutputFile", target.name, "Target", target.url).findall("Target"):
                _add(upload, "UseIfFailure", "true")  # to ARC a non-zero exit is a failure
    # With ClientDataPush, ARC waits for a signal that its REST interface has no call for.
    section.extend(element for element in users if element.tag != "ClientDataPush")
    return section


def _file(section: Element, tag: str, name: str, other_end: str, url: str) -> Element:
    element = SubElement(section, tag)
    _add(element, "Name", name)
    if url:
        _add(SubElement(element, other_end), "URI", url)
    return element


def _users_xml(ad: Ad, attribute: str) -> list[Element]:
    """The attribute's elements. Parsed apart, they cannot reach out of their section or their job."""
    if not (text := evaluate.text(ad, attribute)):
        return []
    if len(text) > LARGEST:
        raise bad_job(f"{attribute} is over {LARGEST} bytes")
    try:
        elements = list(fromstring(f'<{attribute} xmlns:ng-adl="{NORDUGRID}">{text}</{attribute}>'))
    except (ParseError, ValueError) as error:
        raise bad_job(f"{attribute} is not well-formed XML: {error}") from error
    level = elements
    for _ in range(DEEPEST):
        for element in level:  # the user may spell out the namespace that ours inherit
            element.tag = element.tag.removeprefix(f"{{{ADL}}}")
        level = [child for element in level for child in element]
    if level:
        raise bad_job(f"{attribute} is nested more than {DEEPEST} deep")
    return elements


def _in_order(parent: Element) -> Element:
    """Extensions come last."""
    parent[:] = sorted(parent, key=lambda child: _PLACES.get(child.tag, len(_PLACES)))
    return parent


def _number(ad: Ad, name: str) -> int:
    value = evaluate.value(ad, name)
    return int(value) if isinstance(value, int | float) and 0 < value < 1 << 40 else 0


def _add(parent: Element, tag: str, text: object) -> Element:
    element = SubElement(parent, tag)
    element.text = str(text)
    return element


def _ensure(parent: Element, tag: str, text: object = "") -> Element:
    found = parent.find(tag)
    return _add(parent, tag, text) if found is None else found
