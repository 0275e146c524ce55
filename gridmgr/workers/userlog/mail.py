"""The mail that announces a job's end."""

import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from gridmgr.model.ads import Ad, words
from gridmgr.workers import knobs
from gridmgr.workers.expressions import integer, string, tidy
from gridmgr.workers.userlog.events import clock, exit_status
from gridmgr.workers.userlog.formats import plain

_NEVER, _ERROR, _START = 0, 3, 4
# No option, file or pipe, which mailers also take in place of an address.
_ADDRESS = re.compile(r"\w[\w.+=%'@-]*", re.ASCII)
_MAILERS_AT_ONCE = 8
PATIENCE = 20.0  # for all the mail of one call


def wants_mail(ad: Ad) -> bool:
    notification = integer(ad, "JobNotification") or _NEVER
    if notification != _ERROR:
        return notification not in (_NEVER, _START)
    unexpected = (integer(ad, "ExitCode") or 0) != (integer(ad, "JobSuccessExitCode") or 0)
    return unexpected or bool(integer(ad, "ExitBySignal"))


def send_mail(ads: list[Ad]) -> list[str | None]:
    """For each job, what went wrong, if anything did."""
    deadline = time.monotonic() + PATIENCE

    def send(letter: tuple[list[str], str] | str) -> str | None:
        if isinstance(letter, str):
            return letter
        if (left := deadline - time.monotonic()) <= 0:
            return f"the mailer took more than {PATIENCE:.0f} s"
        try:
            quiet = subprocess.DEVNULL
            subprocess.run(
                letter[0], input=letter[1].encode(), stdout=quiet, stderr=quiet, timeout=left, check=True
            )
        except (OSError, subprocess.SubprocessError) as error:
            return str(error)
        return None

    with ThreadPoolExecutor(_MAILERS_AT_ONCE) as pool:
        return list(pool.map(send, [_letter(ad) for ad in ads]))


def _letter(ad: Ad) -> tuple[list[str], str] | str:
    """The mailer's command and its input; or why there can be none."""
    recipients = string(ad, "NotifyUser") or string(ad, "Owner")
    domain = knobs.text("EMAIL_DOMAIN") or string(ad, "UidDomain") or knobs.text("UID_DOMAIN")
    addresses = [word if "@" in word or not domain else f"{word}@{domain}" for word in words(recipients)]
    if not addresses or not all(map(_ADDRESS.fullmatch, addresses)):
        return f"NotifyUser is not a list of addresses: {recipients[:80]!r}"
    job = f"{ad.integer('ClusterId')}.{ad.integer('ProcId')}"
    subject, sender, body = f"[Condor] Condor Job {job}", knobs.text("MAIL_FROM"), _body(ad, job)
    if sendmail := shutil.which(knobs.text("SENDMAIL"), path="/bin:/usr/bin:/sbin:/usr/sbin"):
        headers = (
            f"From: {sender}\n" if sender else ""
        ) + f"Subject: {subject}\nTo: {', '.join(addresses)}\n"
        return [sendmail, "-t", "-i"], f"{headers}\n{body}"
    if mailer := knobs.text("MAIL"):
        return [mailer, "-s", subject, *(["-r", sender] if sender else []), *addresses], body
    return "neither SENDMAIL nor MAIL names a program"


def _body(ad: Ad, job: str) -> str:
    lines = [
        "This is an automated email from the Condor system",
        f'on machine "{knobs.text("FULL_HOSTNAME")}".  Do not reply.',
        "",
        f"Condor job {job}",
    ]
    command = f"{string(ad, 'Cmd')} {string(ad, 'Arguments') or string(ad, 'Args')}".strip()
    facts = {
        "": command,
        "from batch ": string(ad, "JobBatchName"),
        "submitted from directory ": string(ad, "Iwd"),
    }
    lines += [f"\t{label}{fact}" for label, fact in facts.items() if fact]
    lines += [
        _ending(ad),
        *(["Core file generated"] if integer(ad, "JobCoreDumped") else []),
        "",
        "",
        *_figures(ad),
    ]
    names = words(string(ad, "EmailAttributes"))
    if asked := [f"{name} = {tidy(raw)}" for name in names if (raw := ad.raw(name)) is not None]:
        lines += ["", "", *asked]
    return "".join(f"{plain(line)}\n" for line in [*lines, "", "", *_signature()])


def _ending(ad: Ad) -> str:
    normal, number = exit_status(ad)
    if normal:
        return f"exited normally with status {number}"
    if number < 0:
        return "exited in an unknown way"
    # The CE's words begin a line here, where mail(1) takes a tilde for a command and a dot for the end.
    return string(ad, "ExitReason").lstrip("~.") or f"died on signal {number}"


def _figures(ad: Ad) -> list[str]:
    def count(name: str) -> int:
        return min(max(0, integer(ad, name) or 0), 2**35)

    def span(seconds: int) -> str:
        return clock(max(0, seconds), "+").rjust(12)

    now = int(time.time())
    user, system = count("RemoteUserCpu"), count("RemoteSysCpu")
    last_run = now - count("ShadowBday") if count("ShadowBday") else 0
    return [
        f"Submitted at:        {time.ctime(count('QDate'))}",
        f"Completed at:        {time.ctime(now)}",
        f"Real Time:           {span(now - count('QDate'))}",
        "",
        f"Virtual Image Size:  {count('ImageSize')} Kilobytes",
        "",
        "Statistics from last run:",
        f"Allocation/Run time:     {span(last_run)}",
        f"Remote User CPU Time:    {span(user)}",
        f"Remote System CPU Time:  {span(system)}",
        f"Total Remote CPU Time:   {span(user + system)}",
        "",
        "Statistics totaled from all runs:",
        f"Allocation/Run time:     {span(count('RemoteWallClockTime') + last_run)}",
    ]


def _signature() -> list[str]:
    if custom := knobs.text("EMAIL_SIGNATURE"):
        return custom.splitlines()
    help_desk = knobs.text("CONDOR_SUPPORT_EMAIL") or knobs.text("CONDOR_ADMIN")
    return [
        "-=" * 21,
        "Questions about this message or HTCondor in general?",
        *([f"Email address of the local HTCondor administrator: {help_desk}"] if help_desk else []),
        "The Official HTCondor Homepage is https://htcondor.org/",
    ]
