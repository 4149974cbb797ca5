"""Arrays on a real Slurm: one node, started here, with its own ports and folders."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
import submitit  # noqa: F401, imported in a test it would close the captured standard error.

from acdc_jax.runs.folder import find_runs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not shutil.which("slurmd") or getpass.getuser() != "root",
        reason="needs root, and Debian's slurmctld, slurmd and slurm-client",
    ),
]
CONFIG = """ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmctldParameters=preempt_send_user_signal
AuthInfo=cred_expire=10
NodeName={host} NodeAddr=127.0.0.1 CPUs=1
PartitionName=low Nodes={host} Default=YES PriorityTier=1 GraceTime=60
PartitionName=high Nodes={host} PriorityTier=2
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_for(condition):
    deadline = time.monotonic() + 900
    while not condition():
        assert time.monotonic() < deadline, output("squeue", "--states=all")
        time.sleep(0.5)


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    settings = CONFIG.format(host=host, folder=folder, ports=[free_port(), free_port()])
    (folder / "slurm.conf").write_text(settings)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "support"), prepend=os.pathsep)
    daemons = [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
    try:
        wait_for(lambda: output("sinfo", "-h", "-p", "low", "-o", "%t") == "idle")
        yield
    finally:
        output("scancel", "--me")
        time.sleep(3)
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()


def test_a_pre_empted_job_saves_is_requeued_and_finishes(cluster, tmp_path, acdc):
    study, out = tmp_path / "a $(study).toml", tmp_path / "my runs; $HOME"
    study.write_text(
        'task = "probes:Point"\npreset = "smoke"\nreplay = "her"\nepochs = 1500\n'
        "[grid]\nseed = [0, 1, 2, 3]"
    )
    options = "--slurm", 2, "--sbatch", "comment=two words", "--json"
    code, printed, error = acdc("sweep", study, "--out", out, *options)
    assert code == 0, error
    jobs = json.loads(printed)["jobs"]
    wait_for(lambda: out.exists() and any(run.read_metrics() for run in find_runs(out)))
    assert "Submitted" in output("sbatch", "-p", "high", "-o", os.devnull, "--wrap", "true")
    wait_for(lambda: not output("squeue", "-h"))

    states = [output("scontrol", "show", "job", job) for job in jobs]
    assert all("JobState=COMPLETED" in state for state in states) and "Restarts=1" in states[0]
    log = (out / "slurm" / f"{jobs[0]}_0_log.out").read_text()
    assert "Stopping after this epoch" in log and "to resume after epoch" in log
    epochs = [[line["epoch"] for line in run.read_metrics()] for run in find_runs(out)]
    assert epochs == [list(range(1, 1501))] * 4
