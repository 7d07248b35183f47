"""Takes $TAKES MiB of a GPU. With $KEEPS it can sleep, and keeps that many of them."""

import ctypes
import os

from shepherd.runner import Model

TAKES, KEEPS = int(os.environ["TAKES"]), int(os.environ.get("KEEPS", "0"))


class Tenant(Model):
    def load(self):
        self.cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert self.cuda.cuInit(0) == self.cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        self.cuda.cuCtxSetCurrent(context)
        if KEEPS:
            self.take(KEEPS)
        self.take(TAKES - KEEPS)

    def predict(self, job):
        return os.environ["CUDA_VISIBLE_DEVICES"]

    def take(self, mebibytes):
        self.block = ctypes.c_uint64()
        if self.cuda.cuMemAlloc_v2(ctypes.byref(self.block), ctypes.c_size_t(mebibytes << 20)):
            raise RuntimeError("CUDA out of memory")

    if "KEEPS" in os.environ:

        def sleep(self):
            self.cuda.cuMemFree_v2(self.block)

        def wake(self):
            self.take(TAKES - KEEPS)
