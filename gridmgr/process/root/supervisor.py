"""The top process's loop: keeps one core running, and obeys signals."""

import os
import select
import signal
import socket
import time

import structlog

from gridmgr.model.settings import Settings
from gridmgr.process.messages import Answer, Progress, Reloaded
from gridmgr.process.root.accounts import Account
from gridmgr.process.root.children import Signals, ending, inherit_orphans, reap
from gridmgr.process.root.configure import reload_settings
from gridmgr.process.root.notify import Notifier
from gridmgr.process.root.session import Session
from gridmgr.settings.config import ConfigError

HUNG_AFTER = 90
STOP_PATIENCE = 20
RESTARTS = 10  # within BUDGET_PERIOD
BUDGET_PERIOD = 60
RESTART_DELAY = 0.2  # for each earlier restart in the period

log = structlog.get_logger()


class Supervisor:
    def __init__(
        self, schedd: str, settings: Settings, daemon: Account, listener: socket.socket, notifier: Notifier
    ) -> None:
        self._schedd = schedd
        self._settings = settings
        self._daemon = daemon
        self._listener = listener
        self._notifier = notifier
        self._signals = Signals()
        self._stop_by: float | None = None
        self._serving = False

    def run(self) -> int:
        inherit_orphans()
        deaths: list[float] = []
        while True:
            session = Session(self._settings, self._daemon, self._listener, self._notifier.pulse)
            self._serving = False
            code = self._watch(session)
            session.end()
            if self._stop_by is not None:
                log.info("stopped")
                return os.EX_OK if code in (0, -signal.SIGTERM) else os.EX_SOFTWARE
            if code == os.EX_CONFIG:
                return code
            deaths = [moment for moment in deaths if moment > time.monotonic() - BUDGET_PERIOD]
            if len(deaths) >= RESTARTS:
                log.error("giving up", reason=f"the core {ending(code)} after {RESTARTS} quick restarts")
                return os.EX_SOFTWARE
            log.error("restarting the core", reason=f"it {ending(code)}")
            self._notifier.status("Restarting the core")
            time.sleep(RESTART_DELAY * len(deaths))
            deaths.append(time.monotonic())

    def _watch(self, session: Session) -> int:
        while True:
            self._wait(session)
            self._obey(self._signals.take(), session)
            exited = dict(reap())
            for pid, code in exited.items():
                session.child_exited(pid, code)
            if session.core.pid in exited:
                return exited[session.core.pid]
            session.flush()
            for message in session.receive():
                if isinstance(message, Progress):
                    self._progressed(session, message)
                else:
                    session.tell(Answer(message.serial, self._reload(session)))
            if time.monotonic() >= self._patience_ends(session):
                log.error("killing the core", reason="it makes no progress")
                session.core.kill()
                session.heard = time.monotonic()
                self._stop_by = self._stop_by and session.heard + STOP_PATIENCE

    def _patience_ends(self, session: Session) -> float:
        return self._stop_by or session.heard + HUNG_AFTER

    def _wait(self, session: Session) -> None:
        poll = select.poll()
        poll.register(self._signals, select.POLLIN)
        if session.connected:
            poll.register(session.control, select.POLLIN | (select.POLLOUT if session.outbox else 0))
        poll.poll(max(0, self._patience_ends(session) - time.monotonic()) * 1000)

    def _obey(self, signals: set[int], session: Session) -> None:
        if signals & {signal.SIGTERM, signal.SIGINT} and self._stop_by is None:
            self._stop_by = time.monotonic() + STOP_PATIENCE
            self._notifier.stopping()
            session.core.signal(signal.SIGTERM)
        if signal.SIGHUP in signals and self._stop_by is None:
            self._reload(session)

    def _progressed(self, session: Session, progress: Progress) -> None:
        session.heard = time.monotonic()
        self._notifier.alive()
        if progress.serving and not self._serving:
            self._serving = True
            self._notifier.ready(f"Serving {self._settings.schedd_name}")
            log.info("ready", name=self._settings.schedd_name, socket=self._settings.admin_socket)

    def _reload(self, session: Session) -> str:
        """Returns why it failed, if it did."""
        if self._serving:
            self._notifier.reloading()
        status, trouble = f"Serving {self._settings.schedd_name}", ""
        try:
            self._settings = session.settings = reload_settings(self._schedd, self._daemon, self._settings)
        except (ConfigError, OSError) as error:
            trouble = str(error)
            status += f", with the old settings: {trouble}"
            log.error("reload refused: the old settings stay", reason=trouble)
        else:
            session.tell(Reloaded(self._settings))
            log.info("reloaded")
        if self._serving:
            self._notifier.ready(status)
        return trouble
