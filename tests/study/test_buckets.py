"""The tests of studies in buckets run on a real S3 server, and so in a network of their own."""

from pathlib import Path

import pytest

from processes import pass_beside_s3


@pytest.mark.slow
def test_studies_on_a_real_s3_server(tmp_path):
    pass_beside_s3(Path(__file__).with_name("act_out_buckets.py"), tmp_path)
