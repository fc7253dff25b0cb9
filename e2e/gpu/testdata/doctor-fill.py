"""Holds all of GPU 0 but 2 GiB until its input ends. It uses the driver alone, to start quickly."""
import ctypes
import sys

cuda = ctypes.CDLL("libcuda.so.1")


def call(name: str, *args: object) -> None:
    if code := getattr(cuda, name)(*args):
        sys.exit(f"{name}: error {code}")


device, context = ctypes.c_int(), ctypes.c_void_p()
free, total, block = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_uint64()
call("cuInit", 0)
call("cuDeviceGet", ctypes.byref(device), 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
call("cuCtxSetCurrent", context)
call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
call("cuMemAlloc_v2", ctypes.byref(block), ctypes.c_size_t(free.value - (2 << 30)))
print("full", flush=True)
sys.stdin.read()
