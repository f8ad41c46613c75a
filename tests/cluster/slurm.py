"""A real SLURM of one node, on loopback, with all of its files in one folder."""

import getpass
import ipaddress
import os
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import psutil

from tests.cluster.nightly import PATIENCE

# The node claims more than it has. Its two GPUs are plain files, which are enough to schedule by.
CONF = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MinJobAge=3600
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=64000 Gres=gpu:mi355x:1,gpu:mi300x:1
PartitionName=main Nodes=ALL Default=YES
PartitionName=new Nodes=ALL
PartitionName=old Nodes=ALL
"""
GPUS = ("mi355x", "mi300x")
PATH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"


class Slurm:
    def __init__(self, folder):
        self.env = os.environ | {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{folder / 'bin'}{os.pathsep}{PATH}",
        }

    def command(self, *words):
        return subprocess.run(words, env=self.env, capture_output=True, text=True, check=True).stdout

    def jobs(self):
        """Every job so far, oldest first, with scontrol's fields."""
        lines = self.command("scontrol", "--oneliner", "show", "jobs").splitlines()
        jobs = [dict(word.split("=", 1) for word in line.split() if "=" in word) for line in lines]
        return sorted(filter(None, jobs), key=lambda job: int(job["JobId"]))

    def wait_until_idle(self):
        wait_until(lambda: not self.command("squeue", "--noheader"), "jobs to end")


def wait_until(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)


@contextmanager
def one_node_slurm(folder):
    assert shutil.which("slurmctld", path=PATH), "install Debian's slurm-wlm and munge"
    address = socket.gethostbyname(socket.gethostname())  # which is where SLURM will listen
    assert ipaddress.ip_address(address).is_loopback, f"this host's name must be on loopback, not {address}"
    slurm = Slurm(folder)
    _configure(folder)
    slurm.command("mungekey", "--create", f"--keyfile={folder}/munge.key")
    munge = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    with ExitStack() as running:

        def start(*words):
            return running.enter_context(_daemon(words, slurm.env, folder))

        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *munge)
        wait_until((folder / "munge.socket").exists, "munged")
        daemons = [start("slurmctld", "-D"), start("slurmd", "-D", "-N", "localhost")]
        wait_until(lambda: "idle" in slurm.command("sinfo", "--noheader"), f"the node; see {folder}", 60)
        running.callback(slurm.wait_until_idle)
        running.callback(slurm.command, "scancel", f"--user={getpass.getuser()}")
        for daemon in daemons:
            sockets = psutil.Process(daemon.pid).net_connections()
            assert all(ipaddress.ip_address(each.laddr.ip).is_loopback for each in sockets)
        yield slurm


def _configure(folder):
    for name in ("state", "spool", "bin"):
        (folder / name).mkdir()
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [server.getsockname()[1] for server in (first, second)]
    (folder / "slurm.conf").write_text(CONF.format(folder=folder, ports=ports, user=getpass.getuser()))
    for gpu in GPUS:
        (folder / gpu).touch()
    (folder / "gres.conf").write_text("".join(f"Name=gpu Type={gpu} File={folder / gpu}\n" for gpu in GPUS))
    # The executor drops SLURM_CONF inside a job, and these would then look for the machine's own cluster.
    for name in ("sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun", "sshare"):
        words = shlex.join(["env", f"SLURM_CONF={folder / 'slurm.conf'}", shutil.which(name)])
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        (folder / "bin" / name).chmod(0o755)


@contextmanager
def _daemon(words, env, folder):
    with (
        (folder / f"{words[0]}.log").open("w") as log,
        subprocess.Popen(words, env=env, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
