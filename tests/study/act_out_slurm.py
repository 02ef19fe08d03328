"""Run deploy/slurm/ on a real Slurm: a controller and two nodes, each a host made of namespaces.

test_clusters.py runs this in a network of its own: SCRATCH. All hosts see SCRATCH/shared.
"""

import os
import subprocess
import sys
from pathlib import Path

import nasion
from benchmarks.hosts import ADDRESSES, ROOT, Hosts, until
from study_kit import FLAGS, QUICK, assert_same_outputs, column, dataset_of

scratch = Path(sys.argv[1])
(shared := scratch / "shared").mkdir()
NODES = ("cpu", "gpu")
(conf := shared / "slurm.conf").write_text(
    f"""
ClusterName=test
SlurmctldHost=head({ADDRESSES["head"]})
SlurmUser=root
StateSaveLocation=/mnt/tmp
SlurmdSpoolDir=/mnt/tmp
SlurmctldPidFile=/mnt/tmp/slurmctld.pid
SlurmdPidFile=/mnt/tmp/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
NodeName={",".join(NODES)} NodeAddr={",".join(ADDRESSES[x] for x in NODES)} CPUs=1 RealMemory=2000
PartitionName=all Nodes=ALL Default=YES
"""
)
(shared / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1")  # which no plugin here then uses
os.environ |= {"SLURM_CONF": str(conf), "OMP_NUM_THREADS": "1"}
del os.environ["RAY_AUTH_TOKEN"]
hosts = Hosts(scratch / "hosts", {"RAY_AUTH_TOKEN": "unused"})
subprocess.run(
    ["mount", "-t", "tmpfs", "none", "/sys/fs/cgroup"], check=True
)  # hides the machine's
for name in ("head", *NODES):
    command = ["slurmd", "-D"] if name in NODES else ["slurmctld", "-D"]
    hosts.services[name] |= {"command": command, "environment": {}}
    names = "".join(f"{address} {host}\n" for host, address in ADDRESSES.items())
    (hosts.folder / name / "hosts").write_text(f"127.0.0.1 localhost\n{names}")

Path("/run/munge").mkdir()
(key := scratch / "munge.key").write_bytes(os.urandom(128)), key.chmod(0o600)
files = [f"--{x}-file={scratch}/munge.{x}" for x in ("key", "pid", "log", "seed")]
subprocess.run(["munged", "--force", *files], check=True)


def submit(script, output, *flags):
    """Return the job's exit code and what it printed."""
    words = ["reconstruct", "bids", "-o", output, *FLAGS]
    flags = ["--wait", f"--chdir={shared}", f"--output={output}-%a.log", *flags]
    ran = hosts.run("head", "sbatch", *flags, str(ROOT / "deploy/slurm" / script), *words)
    printed = "".join(log.read_text() for log in sorted(shared.glob(f"{output}-*.log")))
    print(ran.stdout, ran.stderr, printed)
    return ran.returncode, printed


runs = {f"sub-{n:02}_task-rest": ["Fz", "F3"][n % 2 :] for n in range(1, 7)}
nasion.reconstruct_study(dataset_of(shared / "bids", runs), shared / "here", jobs=0, **QUICK)
with hosts:
    for name in ("head", *NODES):
        hosts.start(name)
    until(
        lambda: hosts.run("head", "sinfo", "-hN", "-o", "%T").stdout.split() == ["idle", "idle"], 60
    )

    code, printed = submit("array.sbatch", "array", "--array=1-3", "--cpus-per-task=1")
    assert code == 0 and printed.count("2 done") == 3
    assert_same_outputs(shared / "here", shared / "array")
    print("The array's shards add up.")

    code, printed = submit("ray.sbatch", "ray", "--nodes=2")
    assert code == 0 and set(column(shared / "ray").values()) == {"done"}
    assert_same_outputs(shared / "here", shared / "ray")
    print("Ray's nodes give the same.")
