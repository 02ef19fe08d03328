"""On the PYTHONPATH of a node that declares a GPU which it lacks: its CPU then stands in."""

import sys

if any(argument.endswith("default_worker.py") for argument in sys.orig_argv):  # Ray's actors
    from nasion.zuna import devices, selftest

    devices.has_cuda_card = lambda: True
    selftest.GPU = "cpu"
