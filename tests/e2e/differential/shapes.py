"""Jobs as HTCondor's callers submit them. `@NAME@` stands for a value that the test supplies."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.lab.job import COMPLETED, HELD, REMOVED
from tests.lab.sshd import Sshd

# It reports what it was given, and runs until the gate opens, so that every manager sees it running.
PAYLOAD = """\
#!/bin/sh
for argument; do echo "argument [$argument]"; done
env | grep -e ^PILOT_ -e ^LAB_RTE -e ^CONDOR_INHERIT | sort
for input in *.txt inputs/*; do [ -f "$input" ] && echo "$input: $(cat "$input")"; done
[ -f "$X509_USER_PROXY" ] && echo "has a proxy"
echo "standard input: $(cat)"
echo complaint >&2
exec 2>/dev/null  # a shell that is being removed may or may not get to report its child's death
mkdir results; echo first >result.txt; echo second >results/deep.txt
die() { kill -9 $$; }
eval "$PILOT_BEFORE"
@WAIT@
eval "$PILOT_AFTER"
"""
FILES = {"pilot.sh": PAYLOAD, "in.txt": "one", "inputs/more.txt": "two", "logs/.keep": ""}
COMMON = """\
universe = grid
grid_resource = @RESOURCE@
executable = pilot.sh
output = out.$(Process)
error = err.$(Process)
log = job.log
"""
TOKEN = "scitokens_file = token\n"
PROXY = "x509userproxy = proxy\n"


@dataclass
class Shape:
    lines: str
    ends: tuple = (COMPLETED,)  # of each job in the cluster
    flags: tuple = ()  # for condor_submit
    meddle: Callable | None = None  # with the running job


GLIDEIN = """\
copy_to_spool = true
transfer_executable = true
arguments = -v std -name gfactory -entry LAB_CE -cluster $(Cluster) -subcluster $(Process) -param_X a.dot,b
environment = "PILOT_NAME='glidein $(Process)'"
transfer_input_files = in.txt, $ENV(PWD)/inputs/more.txt
encrypt_input_files = in.txt
transfer_output_files =
+TransferOutput = ""
WhenToTransferOutput = ON_EXIT
stream_output = false
stream_error = false
notification = never
+Owner = undefined
+ProjectName = "lab"
+GlideinFactory = "factory"
+GlideinEntryName = "LAB_CE"
+GlideinCredentialIdentifier = "12345"
+fename = "frontend"
+maxMemory = 2500
+xcount = 1
+maxWallTime = 1440
+WantWholeNode = false
+remote_queue = "long"
periodic_remove = JobStatus == 1 && time() - EnteredCurrentStatus > 3600 || time() - JobStartDate > 129600
+LeaveJobInQueue = (JobStatus == 4) && (time() - EnteredCurrentStatus < 43200)
job_ad_information_attrs = GlideinEntryName, GlideinFactory, fename
output = $ENV(PWD)/logs/job.$(Process).out
error = $ENV(PWD)/logs/job.$(Process).err
"""
HARVESTER = f"""\
{PROXY}
executable = $ENV(PWD)/pilot.sh
initialdir = $ENV(PWD)/logs
x509userproxy = $ENV(PWD)/proxy
log = $ENV(PWD)/job.log
arguments = "-s LAB_QUEUE --pilot-user 'two words' --url https://localhost/a?b=c&d"
environment = "PILOT_ID=harvester-7 PILOT_URL=https://localhost/logs/$(Cluster).$(Process).out"
transfer_input_files = $ENV(PWD)/in.txt
+harvesterID = "central"
+harvesterWorkerID = "7"
+sdfPath = "$ENV(PWD)/job.sub"
+ioIntensity = 0
periodic_remove = JobStatus == 2 && CurrentTime - EnteredCurrentStatus > 604800
+remote_jobuniverse = 5
+remote_ShouldTransferFiles = "YES"
+remote_WhenToTransferOutput = "ON_EXIT"
+remote_TransferOutput = ""
+remote_PeriodicRemove = JobStatus == 5 && CurrentTime - EnteredCurrentStatus > 3600
"""
HARVESTER_CONDOR = """\
+ScitokensFile = "$ENV(PWD)/token"
delegate_job_GSI_credentials_lifetime = 0
+xcount = 1
+maxMemory = 2000
+RequestGPUs = 0
+remote_Requirements = TARGET.OpSys == "LINUX"
+remote_RequestMemory = 200
+remote_JobMaxVacateTime = 60
"""
DIRAC = f"""\
{PROXY}{TOKEN}
use_x509userproxy = true
use_scitokens = true
environment = "PILOT_STAMP=$(Process) PILOT_AFTER='exit $(Process)'"
request_cpus = 1
kill_sig = SIGTERM
should_transfer_files = YES
when_to_transfer_output = ON_EXIT_OR_EVICT
transfer_output_files = ""
on_exit_hold = ExitCode =!= 0
on_exit_hold_subcode = 55
periodic_remove = JobStatus == 5 && time() - EnteredCurrentStatus > 86400
"""
ALICE = """\
output = /dev/null
error = /dev/null
+TransferOutput = ""
+WantExternalCloud = true
periodic_hold = JobStatus == 1 && GridJobStatus =?= undefined && CurrentTime - EnteredCurrentStatus > 1800
periodic_remove = CurrentTime - QDate > 259200
"""
ROUTED = """\
universe = vanilla
grid_resource =
+WantJobRouter = true
should_transfer_files = YES
transfer_input_files = in.txt
transfer_output_files = result.txt
environment = "PILOT_AFTER='exit 3'"
"""
ROUTE = """
DAEMON_LIST = $(DAEMON_LIST) JOB_ROUTER
JOB_ROUTER_POLLING_PERIOD = 1
JOB_ROUTER_ROUTE_NAMES = lab
JOB_ROUTER_ROUTE_lab @=end
REQUIREMENTS WantJobRouter =?= true
GridResource = "@RESOURCE@"
@RULES@
@end
"""
FILES_BOTH_WAYS = """\
should_transfer_files = YES
input = in.txt
transfer_input_files = in.txt, inputs
transfer_output_files = result.txt, results
transfer_output_remaps = "result.txt = logs/renamed.txt"
arguments = "'it''s' ""q"" back\\slash $(DOLLAR)(HOME) é"
"""
CHIRP = "/usr/libexec/condor/condor_chirp set_job_attr_delayed ChirpEvents 42"


def edit(job):
    job.edit("Note", '"edited in flight"')


def hold(job):
    job.hold()


def remove(job):
    job.remove()


def hold_at_ce(job):
    job.ce.run("condor_hold", "-reason", "over its memory", "-subcode", "7", job.remote_id())


CONDOR = {
    "glideinWMS, token": Shape(
        GLIDEIN + '+SciTokensFile = "$ENV(PWD)/token"\nx509userproxy =', (COMPLETED,) * 2
    ),
    "glideinWMS, proxy": Shape(GLIDEIN + PROXY + '+SciTokensFile = ""'),
    "Harvester": Shape(HARVESTER + HARVESTER_CONDOR),
    "DIRAC": Shape(DIRAC, (COMPLETED, HELD)),
    "ALICE": Shape(ALICE + TOKEN + PROXY),
    "files": Shape(FILES_BOTH_WAYS + TOKEN),
    "spooled": Shape(TOKEN + "transfer_input_files = in.txt", flags=("-spool",)),
    "chirp": Shape(TOKEN + f"environment = \"PILOT_BEFORE='{CHIRP}'\"\n+WantIOProxy = true"),
    "signalled": Shape(TOKEN + 'environment = "PILOT_AFTER=die"'),
    "edited": Shape(TOKEN, meddle=edit),
    "held": Shape(TOKEN, (HELD,), meddle=hold),
    "held at the CE": Shape(TOKEN, (HELD,), meddle=hold_at_ce),
    "removed": Shape(TOKEN, (REMOVED,), meddle=remove),
    "routed": Shape(ROUTED + PROXY),  # last, since the router's copy takes the next id
}

ARC_RESOURCES = (
    "<QueueName>long</QueueName><RuntimeEnvironment><Name>APPS/PILOT</Name></RuntimeEnvironment>"
    "<SlotRequirement><NumberOfSlots>1</NumberOfSlots><SlotsPerHost>1</SlotsPerHost></SlotRequirement>"
    "<IndividualPhysicalMemory>2097152000</IndividualPhysicalMemory>"
    "<WallTime>3600</WallTime><TotalCPUTime>3600</TotalCPUTime>"
)
ARC_ENTRY = """\
arc_rte = ENV/LAB one two, ENV/PROXY
batch_queue = long
request_cpus = 1
request_memory = 2500
arc_resources = <WallTime>86400</WallTime>
"""
PLAIN_FILES = """\
should_transfer_files = YES
input = in.txt
transfer_input_files = in.txt, inputs/more.txt
transfer_output_files = result.txt
transfer_output_remaps = "result.txt=logs/renamed.txt"
arguments = one two
environment = "PILOT_AFTER='exit 3'"
"""
HELD_AT_EXIT = """\
environment = "PILOT_AFTER='exit 3'"
on_exit_hold = ExitCode =!= 0
on_exit_hold_subcode = 55
"""
ARC = {
    "glideinWMS, token": Shape(GLIDEIN + ARC_ENTRY + '+SciTokensFile = "$ENV(PWD)/token"'),
    "glideinWMS, both": Shape(GLIDEIN + ARC_ENTRY + PROXY + '+SciTokensFile = "$ENV(PWD)/token"'),
    "Harvester": Shape(f"{HARVESTER}arc_resources = {ARC_RESOURCES}\narc_rte = APPS/PILOT"),
    "files": Shape(PLAIN_FILES + PROXY),
    "held at exit": Shape(HELD_AT_EXIT + PROXY, (HELD,)),
    "held": Shape(PROXY, (HELD,), meddle=hold),
    "removed": Shape(PROXY, (REMOVED,), meddle=remove),
}

# As an HTCondor-CE turns a pilot's wishes into a batch job's.
CE_RULES = """\
EVALSET RequestCpus xcount
EVALSET remote_SMPGranularity xcount
EVALSET remote_NodeNumber xcount
EVALSET RequestMemory maxMemory
EVALSET BatchQueue MY.queue
EVALSET BatchRuntime 60 * maxWallTime
SET CERequirements "Walltime,CondorCE"
SET CondorCE 1
EVALSET Walltime 60 * maxWallTime
SET OnExitHold ExitBySignal =?= true
"""
PILOT_WISHES = '+xcount = 1\n+maxMemory = 200\n+maxWallTime = 90\n+queue = "main"\n'
AT_HOME = "environment = \"PILOT_AFTER='exit 3' PILOT_CLIENT=$HOME/client PILOT_BRACED=${HOME}/x\"\n"
HOSTED = f"grid_resource = {Sshd.resource} --rgahp-glite {Sshd.sandbox_root.parent}/glite\n"
SLURM = {
    "files": Shape(PLAIN_FILES + "batch_project = lab\nbatch_extra_submit_args = --comment=pilot"),
    "hosted CE": Shape(HOSTED + PLAIN_FILES + PROXY + AT_HOME + "batch_queue = main\nbatch_runtime = 5400"),
    "held at exit": Shape(HELD_AT_EXIT, (HELD,)),
    "held": Shape("", (HELD,), meddle=hold),
    "removed": Shape("", (REMOVED,), meddle=remove),
    "routed": Shape(ROUTED + PROXY + PILOT_WISHES),
}
