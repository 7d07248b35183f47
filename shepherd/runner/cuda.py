"""Tells when an error has left the process's CUDA context dead, so that every later call would fail too."""

from __future__ import annotations

import ctypes
import os
import re

from shepherd.runner.protocol import Fault

EXIT_STATUS = 70
_STICKY_CODES = frozenset({214, 220, 700, 702, 710, 714, 715, 716, 717, 718, 719})
"""Of `CUresult`: memory and NVLink faults, a watchdog's timeout, an assert, and a kernel's exceptions."""
_STICKY_WORDS = re.compile(
    r"device-side assert|illegal memory access|unspecified launch failure|illegal instruction was encountered"
    r"|launch timed out and was terminated|uncorrectable (ECC|NVLink) error"
    r"|cuda.{0,40}(misaligned address|hardware stack error|invalid program counter)"
    r"|cuda_?error_?(assert|illegal_?(address|instruction)|misaligned_?address|launch_?fail)",
    re.IGNORECASE,
)


def is_dead(fault: Fault) -> bool:
    """Libraries may hide the cause, so the driver is asked too. A `BadInput` may quote the caller."""
    if fault.kind != "input" and _STICKY_WORDS.search(fault.message):
        return True
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)  # Only if the model has loaded it.
        return driver.cuStreamQuery(None) in _STICKY_CODES
    except (OSError, AttributeError):
        return False
