"""A study from a real S3 server on two Ray nodes that share no files, one of which dies.

test_clusters.py runs this in a network of its own: SCRATCH.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pyarrow import fs

import nasion
from benchmarks.hosts import AWS, Hosts, until
from nasion.recording import simulate
from nasion.store.bucket import s3
from nasion.store.mirror import below
from study_kit import assert_same_outputs, column

RECORDINGS = 6
# As a `sitecustomize`, it holds a node just before its second output, until it is told to go on.
# So both nodes are in mid-study when one dies, however slow either is.
HOLDING = """
import os, re, sys, time
outputs = []
def hold(event, arguments):
    if event == "os.rename" and re.search(r"/nasion/out/[0-9]+[.](edf|vhdr)$", str(arguments[1])):
        outputs.append(arguments[1])
        while len(outputs) == 2 and not os.path.exists("/mnt/go-on"):
            open("/mnt/held", "w").close()
            time.sleep(0.1)
sys.addaudithook(hold)
"""
scratch = Path(sys.argv[1])
dot_env = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "2000"}
hosts = Hosts(scratch / "hosts", dot_env | AWS | {"OMP_NUM_THREADS": "1"})
start = ["ray", "start", "--block", "--object-store-memory=100000000"]
head = [*start, "--head", "--port=6379", "--include-dashboard=false", "--num-cpus=0"]
hosts.services["head"]["command"] = head
for name in (NODES := ("cpu", "gpu")):
    hosts.services[name]["command"] = [*start, "--address=10.0.0.1:6379", "--num-cpus=1"]
    (hosts.folder / name / "home/sitecustomize.py").write_text(HOLDING)

(study := scratch / "study").mkdir()
for seed in range(RECORDINGS):
    raw = simulate(20, 128, seed=seed).apply_function(lambda x: 0 * x, seed % 19)
    raw.export(study / f"{seed:02}{('.edf', '.vhdr')[seed % 2]}", verbose="error")


def outputs():
    return [path for path in below(Path("s3://nasion/out")) if path.suffix in (".edf", ".vhdr")]


with ThreadPoolExecutor(1) as pool, hosts:
    hosts.start("s3")
    until(lambda: hosts.healthy("s3"))
    fs.copy_files(str(study), "nasion/in", destination_filesystem=s3())
    for name in ("head", *NODES):  # in turn: on a busy machine, Ray gives up on a slow start
        hosts.start(name, PYTHONPATH=f"/mnt/home:{os.environ['PYTHONPATH']}")
        until(lambda log=hosts.folder / f"{name}.log": "Ray runtime started" in log.read_text())

    command = ["nasion", "reconstruct", "s3://nasion/in", "-o", "s3://nasion/out", "--detect"]
    driver = pool.submit(hosts.run_beside, "head", *command, "--ray-address=auto")
    until(lambda: driver.done() or all((hosts.folder / x / "held").exists() for x in NODES))
    hosts.kill("gpu")
    done_by_then = len(outputs())
    (hosts.folder / "cpu/go-on").touch()
    ran = driver.result()

    assert (ran.returncode, done_by_then) == (0, 2), ran.stdout + ran.stderr
    (there := scratch / "there").mkdir()
    fs.copy_files("nasion/out", str(there), source_filesystem=s3())

nasion.reconstruct_study(study, scratch / "here", detect=True, jobs=0)
assert_same_outputs(scratch / "here", there)
assert len(column(there)) == RECORDINGS and "failed" not in column(there).values()
print(f"A node died after {done_by_then} of {RECORDINGS}, and every output is there once.")
