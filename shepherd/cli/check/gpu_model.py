"""The model of `shepherd check --gpu`. It needs only the driver's own library, so nothing is downloaded."""

import ctypes
import os
import uuid
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from shepherd.runner import Job, Model


class Trial(Model):
    def load(self) -> None:
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.call("cuDeviceGetCount", byref(count := c_int()))
        seen, self.contexts = [], []
        devices = [c_int() for _ in range(count.value)]
        for number, device in enumerate(devices):
            self.call("cuDeviceGet", byref(device), number)
            self.call("cuDeviceGetUuid_v2", name := ctypes.create_string_buffer(16), device)
            seen.append(str(uuid.UUID(bytes=name.raw)))
        wanted = os.environ["TRIAL_GPUS"].split(",")
        if sorted(seen) != sorted(each.partition("-")[2].lower() for each in wanted):
            raise RuntimeError(f"it is to be on {', '.join(wanted)}, but sees {', '.join(seen) or 'no GPU'}")
        for device in devices:
            self.call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), device)
            self.contexts.append(context)
        self.size = c_size_t(int(os.environ["TRIAL_BYTES"]))
        self.weights = os.urandom(self.size.value)
        self.on_host = [self.weights] * len(devices)
        self.wake()

    def predict(self, job: Job) -> None:
        """It gets no job."""

    def sleep(self) -> None:
        self.on_host = self.read()
        for context, block in self.blocks:
            self.call("cuCtxSetCurrent", context)
            self.call("cuMemFree_v2", block)

    def wake(self) -> None:
        self.blocks: list[tuple[c_void_p, c_uint64]] = []
        for context in self.contexts:
            self.call("cuCtxSetCurrent", context)
            self.call("cuMemAlloc_v2", byref(block := c_uint64()), self.size)
            self.call("cuMemcpyHtoD_v2", block, self.on_host.pop(0), self.size)
            self.blocks.append((context, block))
        if any(copy != self.weights for copy in self.read()):
            raise RuntimeError("the data on the GPU is not what was put there")

    def read(self) -> list[bytes]:
        copies = []
        for context, block in self.blocks:
            self.call("cuCtxSetCurrent", context)
            self.call(
                "cuMemcpyDtoH_v2", copy := ctypes.create_string_buffer(self.size.value), block, self.size
            )
            copies.append(copy.raw)
        return copies

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self.cuda, function)(*arguments):
            self.cuda.cuGetErrorName(code, byref(name := c_char_p()))
            raise RuntimeError(f"{function} gave {name.value.decode() if name.value else code}")
