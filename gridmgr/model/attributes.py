"""The job attributes that gridmgr adds. Users can edit them, so each is only as trusted as the job."""

from gridmgr.model.host import PIN

HOLD_CAUSE = "GridmgrHoldCause"  # a Cause, on a job that gridmgr held
CREDENTIAL = "GridmgrCredential"  # the identity that the job's copy was submitted with
DISCARD = "GridmgrDiscard"  # the copy that GridJobId names is spent: cancel it, then forget it
LOGGED = "GridmgrLogged"  # how many execute and evict events the logs have had
COMPLETIONS = "GridmgrCompletions"  # NumJobCompletions when the copy was submitted
INTENT_TIME = "GridmgrIntentTime"  # when an intent id was saved as GridJobId

__all__ = ["COMPLETIONS", "CREDENTIAL", "DISCARD", "HOLD_CAUSE", "INTENT_TIME", "LOGGED", "PIN"]
