"""A real single-node Slurm cluster in an isolated network namespace."""

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

_BINARY_DIRECTORIES = ("/usr/sbin", "/usr/bin", "/sbin", "/bin")
# `bootstrap.py` unpacks the Debian packages that the system lacks here.
_UNPACKED_ROOT = Path(__file__).parents[2] / ".tools" / "slurm"
_PATH = ":".join(
    f"{root}{directory}" for root in (_UNPACKED_ROOT, "") for directory in _BINARY_DIRECTORIES
)
_CLIENTS = ("sbatch", "srun", "squeue", "scancel", "scontrol", "sinfo")
_SLURM_CONF_TEMPLATE = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.2)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
KillWait=1
MessageTimeout=30
ReturnToService=2
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.2 CPUs=2
PartitionName=main Nodes=node Default=YES State=UP
"""


def run_command(*command):
    """Run `command` and return its standard output."""
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def wait_until(condition, timeout_s=120, interval_s=0.1):
    """Poll `condition` every `interval_s` and return its first true result, within `timeout_s`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(interval_s)
    return result


def find_job_process(job_id):
    """Return the Python process of the Slurm job `job_id`, or None if it has not started."""
    pid_table = subprocess.run(
        ["scontrol", "listpids", job_id], capture_output=True, text=True
    ).stdout
    for line in pid_table.splitlines()[1:]:
        with suppress(psutil.Error, ValueError):
            if (process := psutil.Process(int(line.split()[0]))).name().startswith("python"):
                return process
    return None


@contextmanager
def run_one_node_slurm():
    """Run the cluster, with wrappers on PATH that run Slurm's real clients in its namespace."""
    required_programs = (
        "slurmctld",
        "slurmd",
        "munged",
        "slurmstepd",
        "unshare",
        "nsenter",
        "ip",
        *_CLIENTS,
    )
    # Debian's daemons have the suffix -wlm until their packages are installed.
    program_paths = {
        name: shutil.which(name, path=_PATH) or shutil.which(f"{name}-wlm", path=_PATH)
        for name in required_programs
    }
    if missing := [name for name, path in program_paths.items() if not path]:
        pytest.skip(f"No {', '.join(missing)}: run `python3 packaging/bootstrap.py test`.")
    if os.geteuid() or subprocess.call(["unshare", "-n", "true"], stderr=subprocess.DEVNULL):
        pytest.skip("A Slurm of its own needs root, with the right to `unshare -n`.")

    with ExitStack() as stack:
        # A short prefix, because the length of a socket's path is limited.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        home.chmod(0o755)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        log = stack.enter_context((home / "daemons.log").open("w"))

        def start_process(*command, **options):
            process = subprocess.Popen(command, **{"stdout": log, "stderr": log} | options)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        loopback_setup = (
            f"{program_paths['ip']} link set lo up && {program_paths['ip']} addr add 127.0.0.2/8 "
            "dev lo"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        network = start_process(
            "unshare", "-n", "sh", "-c", f"{loopback_setup} && echo up && exec cat", **pipes
        )
        assert network.stdout.readline() == b"up\n"
        plugins = [*_UNPACKED_ROOT.glob("usr/lib/*/slurm-wlm")]
        libraries = ":".join(map(str, [*plugins, *_UNPACKED_ROOT.glob("usr/lib/*-gnu*")]))
        namespace_prefix = (program_paths["nsenter"], f"--net=/proc/{network.pid}/ns/net")
        namespace_prefix += ("env", f"LD_LIBRARY_PATH={libraries}")
        for name in ("bin", "state", "spool"):
            (home / name).mkdir()
        for name in _CLIENTS:
            command = shlex.join([*namespace_prefix, program_paths[name]])
            (home / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (home / "bin" / name).chmod(0o755)
        (home / "slurm.conf").write_text(
            _SLURM_CONF_TEMPLATE.format(home=home)
            + "".join(f'PluginDir="{plugin_directory}"\n' for plugin_directory in plugins)
        )
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o600)
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        patch.setenv("PATH", f"{home / 'bin'}:{os.environ['PATH']}")

        files = (f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed", "log"))
        start_process(
            *namespace_prefix,
            program_paths["munged"],
            "--foreground",
            f"--socket={home}/munge.socket",
            *files,
        )
        wait_until((home / "munge.socket").exists, 30)
        start_process(*namespace_prefix, program_paths["slurmctld"], "-D", "-c")
        start_process(
            *namespace_prefix,
            program_paths["slurmd"],
            "-D",
            "-N",
            "node",
            "-d",
            program_paths["slurmstepd"],
        )
        wait_until(lambda: run_command("sinfo", "-h", "-o", "%T").strip() == "idle", 60)
        try:
            yield home
        finally:
            run_command("scancel", "--partition=main")
            wait_until(lambda: not run_command("squeue", "-h"), 60)
