"""Jobs' proxies and tokens: whom they stand for, and the copies that workers authenticate with."""

import hashlib
from pathlib import Path

from gridmgr.model.calls import CheckCredentials, ForgetCredentials
from gridmgr.model.failures import Cause, FailedError, Failure, Severity
from gridmgr.model.remote import Credential
from gridmgr.workers.context import Context
from gridmgr.workers.credentials.files import read_proxy, read_token
from gridmgr.workers.credentials.kept import KeptCopies, Part
from gridmgr.workers.credentials.secret import Secret

_MAX_SUBJECT = 500


def check_credentials(call: CheckCredentials, context: Context) -> list[Credential | Failure]:
    return [take_credential(known.proxy_file, known.token_file, context.folder) for known in call.credentials]


def forget_credentials(call: ForgetCredentials, context: Context) -> None:
    KeptCopies(context.folder).forget_all_but(set(call.keep))


def take_credential(proxy_file: str, token_file: str, owner_folder: Path) -> Credential | Failure:
    """Read a job's files, of which either or both may be unnamed, and keep a copy."""
    secrets: dict[Part, tuple[str, Secret]] = {}
    try:
        if token_file:
            secrets["token"] = token_file, read_token(token_file)
        if proxy_file:
            secrets["proxy"] = proxy_file, read_proxy(proxy_file)
    except FailedError as error:
        return error.failure
    if not secrets:
        return Credential()
    holders = ascii([(part, secret.holder) for part, (_, secret) in secrets.items()])
    identity = hashlib.sha256(holders.encode()).hexdigest()[:32]
    try:
        KeptCopies(owner_folder).offer(identity, secrets)
    except OSError as error:
        reason = f"Cannot keep a copy of the job's credential in {owner_folder}: {error.strerror}"
        return Failure(Severity.BUSY, Cause.CREDENTIAL, reason)
    expiry = {part: secret.expires for part, (_, secret) in secrets.items()}
    subject = " and ".join(f"{part} {secret.subject[:_MAX_SUBJECT]}" for part, (_, secret) in secrets.items())
    return Credential(
        identity, subject, proxy_file, token_file, expiry.get("proxy", 0), expiry.get("token", 0)
    )
