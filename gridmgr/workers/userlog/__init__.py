"""Job events for the user log, DAGMan's nodes log and the global event log; and mail."""

from gridmgr.workers.userlog.writer import write_logs

__all__ = ["write_logs"]
