"""Which handler serves which call."""

from collections.abc import Callable
from typing import Any

from gridmgr.model import calls
from gridmgr.workers import credentials, inspection, policy, queue, remote, selection, userlog
from gridmgr.workers.context import Context

HANDLERS: dict[type[calls.Call[Any]], Callable[[Any, Context], Any]] = {
    calls.EditQueue: queue.edit_queue,
    calls.DropRemoved: queue.drop_removed,
    calls.ReleaseHeld: queue.release_held,
    calls.ReadHistory: queue.read_history,
    calls.Reschedule: queue.reschedule,
    calls.ReadSelection: queue.read_selection,
    calls.Advertise: queue.advertise,
    calls.Select: selection.select,
    calls.WriteLogs: userlog.write_logs,
    calls.Judge: policy.judge,
    calls.Inspect: inspection.inspect,
    calls.CheckCredentials: credentials.check_credentials,
    calls.ForgetCredentials: credentials.forget_credentials,
    **{
        call: remote.serve_remote
        for call in vars(calls).values()
        if isinstance(call, type) and calls.RemoteCall in call.__bases__
    },
}


def dispatch(call: calls.Call[Any], context: Context) -> Any:
    return HANDLERS[type(call)](call, context)
