"""Settings of the whole process, which a command may make and an import must not."""

import ctypes
import gc
import platform
import sys

import soup_hub

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    """glibc returns large blocks to the kernel, so each step would fault its activations in again, page by page."""
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 2**31 - 1)


def import_command(name: str) -> None:
    """The libraries' objects live until the end. Searching them for garbage, again and again, would take seconds."""
    if "torch" in sys.modules or not gc.isenabled():  # the process is not ours alone
        return
    gc.disable()
    try:
        getattr(soup_hub, name)
        gc.freeze()
    finally:
        gc.enable()
