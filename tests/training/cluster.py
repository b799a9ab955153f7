"""A real two-node SLURM cluster on this machine, in a network namespace of its own. Each node has two mock GPUs."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import require, run_program, started, wait_for

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey", "ip")
SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
SlurmdUser=root
AuthType=auth/munge
AuthInfo=socket={home}/munge.sock,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/%n.log
MailProg=/bin/true
ReturnToService=2
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=2 Gres=gpu:2
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs=2 Gres=gpu:2
PartitionName=low Nodes=n1,n2 Default=YES MaxTime=INFINITE State=UP PriorityTier=1
PartitionName=high Nodes=n1,n2 MaxTime=INFINITE State=UP PriorityTier=2
"""


class Cluster:
    def __init__(self, namespace, home):
        self.inside = ["ip", "netns", "exec", namespace]
        self.env = {"SLURM_CONF": str(home / "slurm.conf"), "DS_ACCELERATOR": "cpu"}

    def run(self, *command, env=None):
        return run_program(*self.inside, *command, env=self.env | (env or {}))[0].strip()

    def submit(self, *arguments, env=None):
        return self.run("sbatch", "--parsable", *arguments, env=env)

    def describe(self, job):
        return dict(field.split("=", 1) for field in self.run("scontrol", "show", "job", job).split() if "=" in field)

    def wait_until_ended(self, job):
        wait_for(lambda: self.describe(job)["JobState"] in ("COMPLETED", "FAILED", "CANCELLED"), pause=0.5)
        return self.describe(job)


@contextmanager
def two_node_cluster():
    missing = [program for program in PROGRAMS if not shutil.which(program)]
    require(not missing, f"SLURM is not installed (no {', '.join(missing)})")
    namespace = f"unimove-{uuid.uuid4().hex[:8]}"
    require(
        os.geteuid() == 0 and not subprocess.run(["ip", "netns", "add", namespace]).returncode,
        "a network namespace needs root",
    )
    with ExitStack() as cleanup:
        cleanup.callback(subprocess.run, ["ip", "netns", "delete", namespace], check=True)
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True)))
        home.chmod(0o755)  # munge insists that anyone can reach its socket
        (home / "state").mkdir()
        (home / "slurm.conf").write_text(SLURM_CONF.format(host=socket.gethostname().split(".")[0], home=home))
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (home / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        cluster = Cluster(namespace, home)
        # With only a loopback device, SLURM cannot resolve even 127.0.0.1.
        for words in (
            "link set lo up",
            "link add v0 type veth peer name v1",
            "address add 10.77.0.1/24 dev v0",
            "link set v0 up",
        ):
            cluster.run("ip", *words.split())
        cluster.run("mungekey", "--create", "--keyfile", home / "munge.key")
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]

        def serve(*command):
            return cleanup.enter_context(started(*cluster.inside, *command, env=cluster.env, quiet=True))

        munge = serve("munged", "--foreground", f"--socket={home}/munge.sock", *files)
        wait_for((home / "munge.sock").exists, munge)
        daemons = [serve("slurmctld", "-D", "-c"), serve("slurmd", "-D", "-N", "n1"), serve("slurmd", "-D", "-N", "n2")]
        wait_for(
            lambda: cluster.run("sinfo", "--noheader", "--partition=low", "--format=%D %T") == "2 idle",
            *daemons,
            pause=0.5,
        )
        try:
            yield cluster
        finally:
            cluster.run("scancel", "--user=root")
            wait_for(lambda: not cluster.run("squeue", "--noheader"), pause=0.5)
