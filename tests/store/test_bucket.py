"""The bucket's tests run on a real S3 server, and so in a network of their own."""

from pathlib import Path

import pytest

from processes import pass_beside_s3


@pytest.mark.slow
def test_the_bucket_on_a_real_s3_server(tmp_path):
    pass_beside_s3(Path(__file__).with_name("act_out_bucket.py"), tmp_path)
