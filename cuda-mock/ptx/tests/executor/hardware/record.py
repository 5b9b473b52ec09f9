#!/usr/bin/env python3
"""Run FOLDER/cases.json on a GPU, and write recordings.txt and outputs.zip beside it.

Usage: record.py FOLDER [LIBRARY]. `mod.rs` says how to make the cases.
"""

import contextlib
import ctypes
import json
import multiprocessing
import os
import struct
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cache, reduce
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Results = dict[str, tuple[str, bytes]]

FORMATS = {"u8": 1, "u16": 2, "u32": 3, "i8": 8, "i16": 9, "i32": 10, "f16": 16, "f32": 32}
FRACTIONS = {"u8": 0xC0, "u16": 0xC3, "i8": 0xC6, "i16": 0xC9}
ADDRESS_MODES = {"clamp": 1, "mirror": 2, "border": 3}
ARRAY_FLAGS = {"layered": 1, "surface": 2, "cube": 4}
TEXTURE_FLAGS = {"integer": 1, "normalised": 2, "srgb": 16, "seamless": 64}
BORDER = (0.3, -0.75, 2.0, 1.0)
HOST, ARRAY = 1, 3
OPTIMISATION_LEVEL = (c_int * 1)(7)
NON_PORTABLE_CLUSTERS = 14
THREADS = 1024
FAULTS = "faults"
START_SECONDS, CASE_SECONDS = 30, 10


class DriverError(Exception):
    """A call did not return CUDA_SUCCESS."""


class KernelError(Exception):
    """The kernel faulted."""


@cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(sys.argv[2] if len(sys.argv) > 2 else "libcuda.so.1")
    context = c_void_p()
    if loaded.cuInit(0) or loaded.cuDevicePrimaryCtxRetain(byref(context), 0):
        raise DriverError("no usable device")
    loaded.cuCtxSetCurrent(context)
    return loaded


def call(name: str, *arguments: object) -> None:
    if status := library()[name](*arguments):
        raise DriverError(f"{name} returned {status}")


def create(name: str, *arguments: object) -> c_uint64:
    handle = c_uint64()
    call(name, byref(handle), *arguments)
    return handle


def upload(data: bytes) -> c_uint64:
    address = create("cuMemAlloc_v2", c_size_t(len(data)))
    call("cuMemcpyHtoD_v2", address, data, c_size_t(len(data)))
    return address


def fill(array: c_uint64, extent: list[int], data: bytes) -> None:
    height, depth = max(extent[1], 1), max(extent[2], 1)
    pitch, buffer = len(data) // height // depth, ctypes.create_string_buffer(data)
    source = [0, 0, 0, 0, HOST, ctypes.addressof(buffer), 0, 0, 0, pitch, height]
    target = [0, 0, 0, 0, ARRAY, 0, 0, array.value, 0, 0, 0]
    call("cuMemcpy3D_v2", struct.pack("25Q", *source, *target, pitch, height, depth))


def handles(case: Json) -> c_uint64:
    """The handle of a case's image, with that of any sampler in the upper half."""
    options = [part.split() for part in case["image"].split("sampler")]
    return c_uint64(sum(make_image(case, o).value << 32 * i for i, o in enumerate(options)))


def make_image(case: Json, options: list[str]) -> c_uint64:
    """A texture or surface object with a case's texels."""
    _, format_, channels, *_ = case["image"].split()
    levels = [(extent, bytes.fromhex(data)) for extent, data in case["levels"]]
    texel = (FORMATS[format_], int(channels))
    if "fractions" in options:
        texel = (FRACTIONS[format_] + int(channels) // 2, int(channels))

    def total(values: dict[str, int]) -> int:
        return sum(values.get(option, 0) for option in options)

    shape = struct.pack("3Q4I", *levels[0][0], *texel, total(ARRAY_FLAGS), 0)
    if "memory" in options:
        data = levels[0][1]
        resource = struct.pack("2Q2IQ", 2, upload(data).value, *texel, len(data))
    elif "mipmapped" in options:
        array = create("cuMipmappedArrayCreate", shape, len(levels))
        for index, level in enumerate(levels):
            fill(create("cuMipmappedArrayGetLevel", array, index), *level)
        resource = struct.pack("2Q", 1, array.value)
    else:
        array = create("cuArray3DCreate_v2", shape)
        fill(array, *levels[0])
        resource = struct.pack("2Q", 0, array.value)
    resource = resource.ljust(144, b"\0")
    if "surface" in options:
        return create("cuSurfObjectCreate", resource)
    modes, filters = [total(ADDRESS_MODES)] * 3, ["linear" in options, "blended" in options]
    fields = [*modes, filters[0], total(TEXTURE_FLAGS), 0, filters[1], 0.0, 0.0, 8.0, *BORDER]
    return create("cuTexObjectCreate", resource, struct.pack("7I7f48x", *fields), None)


def tensor_map(fields: Json, output: c_uint64) -> c_uint64:
    """The device address of an encoded map of a tensor in the output."""

    def pack(code: str, name: str) -> bytes:
        return struct.pack(f"{len(fields[name])}{code}", *fields[name])

    space = ctypes.create_string_buffer(256)
    encoded = c_void_p(ctypes.addressof(space) + 127 & -128)
    tensor = [fields["element"], fields["rank"], c_uint64(output.value + fields["offset"])]
    tensor += pack("Q", "sizes"), pack("Q", "strides")
    rest = pack("I", "steps"), fields["interleave"], fields["swizzle"], 0, fields["fill"]
    if "box" in fields:
        call("cuTensorMapEncodeTiled", encoded, *tensor, pack("I", "box"), *rest)
    else:
        walk = pack("i", "lower"), pack("i", "upper"), fields["channels"], fields["pixels"]
        call("cuTensorMapEncodeIm2col", encoded, *tensor, *walk, *rest)
    return upload(ctypes.string_at(encoded, 128))


@cache
def job() -> Json:
    loaded: Json = json.loads((Path(sys.argv[1]) / "cases.json").read_text())
    return loaded


@cache
def source(key: str) -> c_uint64:
    return upload(bytes.fromhex(job()["sources"][key]))


def run(case: Json) -> bytes | None:
    """The case's output, or None if the driver refuses its text."""
    text, options = case["ptx"].encode("latin-1") + b"\0", case["name"].endswith("unoptimised")
    image = bytes.fromhex(case["cubin"]) if case["cubin"] else text
    try:
        module = create("cuModuleLoadDataEx", image, options, OPTIMISATION_LEVEL, (c_void_p * 1)())
    except DriverError:
        return None
    start, end = case["output"]
    output, result = upload(bytes(end)), ctypes.create_string_buffer(end)
    arguments = [output, handles(case) if case["image"] else c_uint64()]
    if case["tensor_map"]:
        arguments[1] = tensor_map(case["tensor_map"], output)
    arguments += map(source, case["sources"])
    pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
    function = create("cuModuleGetFunction", module, b"test")
    call("cuFuncSetAttribute", function, NON_PORTABLE_CLUSTERS, 1)
    call("cuLaunchKernel", function, *case["grid"], *case["block"], c_int(0), None, pointers, None)
    if status := library().cuCtxSynchronize():
        raise KernelError(status)
    call("cuMemcpyDtoH_v2", result, output, c_size_t(end))
    call("cuMemFree_v2", output)
    call("cuModuleUnload", module)
    return result.raw[start:]


def digest(data: bytes) -> str:
    """FNV-1a, folded to 32 bits."""
    value = reduce(lambda h, b: (h ^ b) * 0x100000001B3 % 2**64, data, 0xCBF29CE484222325)
    return f"{value >> 32 ^ value % 2**32:08x}"


def summary(case: Json, output: bytes) -> str:
    """A digest; for an approximate form, the first result of every seventh thread."""
    if not case["name"].startswith("~"):
        return digest(output)
    size = case["result_sizes"][0]
    values = (output[start : start + size] for start in range(0, THREADS * size, 7 * size))
    return ",".join(f"{int.from_bytes(value, 'little'):x}" for value in values)


def serve(keys: list[str], pipe: Connection) -> None:
    """Send each case's output in turn. A fault ends the process, whose context is lost."""
    library()
    for key in keys:
        case = job()["cases"][key]
        try:
            output = run(case)
        except KernelError as error:
            pipe.send((f"{FAULTS} {error}", b""))
            return
        except DriverError as error:
            pipe.send((f"is wrong: {error}", b""))
            continue
        pipe.send(("refused", b"") if output is None else (summary(case, output), output))


def run_some(keys: list[str]) -> Results:
    """Run cases in a child process, and go on in another after one that fails, crashes or hangs."""
    results: Results = {}
    context = multiprocessing.get_context("spawn")
    while keys:
        ours, theirs = context.Pipe()
        child = context.Process(target=serve, args=(keys, theirs))
        child.start()
        theirs.close()
        keys, patience, answer = list(keys), START_SECONDS, ""
        with contextlib.suppress(EOFError):
            while keys and ours.poll(patience):
                results[keys[0]] = ours.recv()
                answer, keys, patience = results[keys[0]][0], keys[1:], CASE_SECONDS
        child.kill()
        if keys and not answer.startswith(FAULTS):
            print(f"failed: {job()['cases'][keys.pop(0)]['name']}", file=sys.stderr)
    return results


def main() -> int:
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    keys, workers = list(job()["cases"]), min(os.cpu_count() or 1, 12)
    with ThreadPoolExecutor(workers) as pool:
        answers = pool.map(run_some, [keys[index::workers] for index in range(workers)])
    results = {key: result for answer in answers for key, result in answer.items()}
    folder = Path(sys.argv[1])
    lines = [f"{key} {results[key][0]}\n" for key in sorted(results)]
    (folder / "recordings.txt").write_text("".join(lines))
    with zipfile.ZipFile(folder / "outputs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for key, (_, output) in results.items():
            archive.writestr(key, output)
    print(f"recorded {len(results)} of {len(keys)} cases")
    return len(results) != len(keys)


if __name__ == "__main__":
    sys.exit(main())
