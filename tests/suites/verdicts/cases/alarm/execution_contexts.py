# Right: the runtime's green context runs a graph whose IF node fills a word.
# | stdout = ["16 132 16", "0x5050505"]
# | leaks = true
# | gpu = false
import struct
import sys
from ctypes import CDLL, byref, c_int, c_size_t, c_uint, c_void_p, create_string_buffer, string_at

runtime = CDLL("libcudart.so.13")
MULTIPROCESSORS, CONDITIONAL, IF, ASSIGN_DEFAULT, TO_HOST = 1, 13, 0, 1, 2


def call(name: str, *arguments: object) -> None:
    if code := getattr(runtime, f"cuda{name}")(*arguments):
        sys.exit(f"CHECK failed: cuda{name} gave {code}")


def made(name: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


def count_of(name: str, owner: c_void_p) -> int:
    resource = create_string_buffer(144)
    call(name, owner, resource, MULTIPROCESSORS)
    return struct.unpack_from("I", resource, 96)[0]


def main() -> None:
    whole, part = create_string_buffer(144), create_string_buffer(144)
    call("DeviceGetDevResource", 0, whole, MULTIPROCESSORS)
    call("DevSmResourceSplitByCount", part, byref(c_uint(1)), whole, None, 0, 16)
    green = made("GreenCtxCreate", made("DevResourceGenerateDesc", part, 1), 0, 0)
    stream = made("ExecutionCtxStreamCreate", green, 0, 0)
    contexts = green, made("DeviceGetExecutionCtx", 0)
    counts = [count_of("ExecutionCtxGetDevResource", context) for context in contexts]
    print(*counts, count_of("StreamGetDevResource", stream))

    word, graph = made("Malloc", c_size_t(4)), made("GraphCreate", 0)
    handle = made("GraphConditionalHandleCreate_v2", graph, green, 1, ASSIGN_DEFAULT)
    described = struct.pack("i12xQiI8xQ", CONDITIONAL, handle.value, IF, 1, green.value)
    node = create_string_buffer(described, 256)
    made("GraphAddNode", graph, None, None, c_size_t(0), node)
    body = c_void_p.from_buffer_copy(string_at(struct.unpack_from("Q", node, 32)[0], 8))
    call("StreamBeginCaptureToGraph", stream, body, None, None, c_size_t(0), 0)
    call("MemsetAsync", word, 5, c_size_t(4), stream)
    call("StreamEndCapture", stream, byref(body))
    executable, value = made("GraphInstantiate", graph, c_size_t(0)), c_int()
    call("GraphLaunch", executable, stream)
    call("ExecutionCtxSynchronize", green)
    call("Memcpy", byref(value), word, c_size_t(4), TO_HOST)
    print(hex(value.value))

    call("GraphExecDestroy", executable)
    call("GraphDestroy", graph)
    call("StreamDestroy", stream)
    call("ExecutionCtxDestroy", green)
    call("Free", word)


main()
