"""The tests of studies in buckets run on a real S3 server, and so in a network of their own."""

import shutil
from pathlib import Path

import pytest

from processes import on_loopback


@pytest.mark.slow
def test_studies_on_a_real_s3_server(tmp_path):
    if not shutil.which("weed"):
        pytest.skip("needs weed")
    script = Path(__file__).with_name("act_out_buckets.py")

    printed = on_loopback("-m", "pytest", "-q", f"--basetemp={tmp_path / 'runs'}", script)

    assert "passed" in printed and "skipped" not in printed
