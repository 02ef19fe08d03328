"""What users install is whole: it runs a job with the checkout out of reach."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.slow
def test_an_installed_copy_runs_a_job(origin, raw, tmp_path):
    if origin == "git":
        if not (ROOT / ".git").exists():
            pytest.skip("needs a git checkout")
        source = f"git+{ROOT.as_uri()}"
    else:
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, ROOT], check=True)
        [source] = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run(
        [*PIP, "install", *OFFLINE, "--no-compile", "--target", site, source], check=True
    )
    raw.save(tmp_path / "in_raw.fif")
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    flags = ["in_raw.fif", "-o", "out_raw.fif", "--bad-channels=Cz", "--no-check"]
    where = "import nasion, nasion_service; print(nasion.__file__, nasion_service.__file__)"

    said = subprocess.check_output([site / "bin/nasion", "reconstruct", *flags], **there)
    files = subprocess.check_output([sys.executable, "-c", where], **there).split()

    assert "Rebuilt Cz" in said
    assert all(Path(file).is_relative_to(site) for file in files)
    if origin == "wheel":
        for package in (ROOT / "pipeline/nasion", ROOT / "service/nasion_service"):
            wanted = {
                f.relative_to(package.parent) for f in package.rglob("*.*") if f.suffix != ".pyc"
            }
            assert {name for name in wanted if not (site / name).exists()} == set()
