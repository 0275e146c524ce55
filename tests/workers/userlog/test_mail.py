"""Who gets mail about a job's end, and what a broken mailer costs."""

import pytest

from gridmgr.model.ads import quote
from gridmgr.workers.userlog import mail
from tests.workers.jobs import configured, entry, letters, logging_job, mailbox, numbers, write

NEVER, ALWAYS, COMPLETE, ERROR = range(4)


@pytest.fixture
def folder(tmp_path):
    with configured(mailbox(tmp_path) | {"EMAIL_DOMAIN": "example.org"}):
        yield tmp_path


@pytest.mark.parametrize(
    ("notification", "ending", "sent"),
    [
        (NEVER, {"ExitCode": 1}, 0),
        (ALWAYS, {}, 1),
        (COMPLETE, {}, 1),
        (ERROR, {}, 0),
        (ERROR, {"ExitCode": 1}, 1),
        (ERROR, {"ExitCode": 1, "JobSuccessExitCode": 1}, 0),
        (ERROR, {"ExitBySignal": "true", "ExitSignal": 9}, 1),
    ],
)
def test_notification_decides(folder, notification, ending, sent):
    assert write(entry(logging_job(folder, JobNotification=notification, **ending), 5)) == [None]
    assert len(letters(folder)) == sent


def test_only_the_first_termination_event_is_announced(folder):
    job = logging_job(folder, JobNotification=ALWAYS, NotifyUser='"bob, carol@example.com"')
    write(entry(job, 27, 1, 12, 9))
    assert letters(folder) == []
    for _ in range(2):
        write(entry(job, 5, recheck=True))
    (letter,) = letters(folder)
    assert "To: bob@example.org, carol@example.com\n" in letter


@pytest.mark.parametrize("address", ["-oQ/tmp", "|command", "/a/file", "a@b Bcc:c@d"])
def test_what_is_no_address_reaches_no_mailer(folder, address):
    (failure,) = write(entry(logging_job(folder, JobNotification=ALWAYS, NotifyUser=quote(address)), 5))
    assert "NotifyUser is not a list of addresses" in failure.reason
    assert (letters(folder), numbers(folder / "job.log")) == ([], [5])


def test_without_sendmail_the_mail_program_is_used(folder):
    (folder / "mail").write_text(f'#!/bin/sh\n(printf "%s|" "$@"; cat) >{folder}/1.letter\n')
    (folder / "mail").chmod(0o755)
    with configured({"SENDMAIL": "/absent", "MAIL": folder / "mail"}):
        write(entry(logging_job(folder, JobNotification=ALWAYS), 5))
    assert letters(folder)[0].startswith("-s|[Condor] Condor Job 7.0|alice@example.org|This is an automated")


@pytest.mark.parametrize("behaviour", ["exit 1", "exec sleep 600"])
def test_a_mailer_that_fails_or_hangs_costs_no_event(folder, monkeypatch, behaviour):
    monkeypatch.setattr(mail, "PATIENCE", 0.2)
    (folder / "sendmail").write_text(f"#!/bin/sh\n{behaviour}\n")
    failures = write(*(entry(logging_job(folder, proc, JobNotification=ALWAYS), 5) for proc in range(20)))
    assert all(failure.reason.startswith("Cannot send mail: ") for failure in failures)
    assert numbers(folder / "job.log") == [5] * 20
