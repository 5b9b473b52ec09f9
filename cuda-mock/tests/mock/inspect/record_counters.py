#!/usr/bin/env python3
"""Records Nsight Compute's counters for counters.cu and patterns.cu, to which `hardware.rs` holds
the mock. It needs a GPU, `ptxas` and `ncu`:

    ./record_counters.py REPORTS > counters.txt

Nsight Compute's reports are kept in the folder REPORTS, and those already there are reused.
"""

import ctypes
import random
import re
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BUFFER_BYTES = 1 << 17
OFF = -1

# Nsight Compute works these out for each instruction, from the addresses that it sees.
BY_LINE = {
    "sectors": "memory_l2_theoretical_sectors_global",
    "ideal_sectors": "memory_l2_theoretical_sectors_global_ideal",
    "wavefronts": "memory_l1_wavefronts_shared",
    "divergent": "smsp__branch_targets_threads_divergent",
}
# The hardware counts these, for a whole launch.
BY_LAUNCH = {
    **{
        f"global_{op}": f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}.sum"
        for op in ("ld", "st", "atom", "red")
    },
    **{
        f"shared_{op}": f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{op}.sum"
        for op in ("ld", "st", "atom")
    },
}

Pattern = list[int]


def each(*rules: Callable[[int], int]) -> list[Pattern]:
    return [[rule(lane) for lane in range(32)] for rule in rules]


def only(*lanes: int) -> Pattern:
    return [lane if lane in lanes else OFF for lane in range(32)]


def drawn(seed: int) -> Pattern:
    """Random indices, of which some are left out, and some repeat a neighbour's."""
    rng = random.Random(seed)
    span, share = rng.choice([4, 16, 64, 1024]), rng.choice([0, 0, 0.3, 0.8])
    indices, same = [rng.randrange(span) for _ in range(32)], rng.choice([0, 0, 1, 2, 3])
    return [OFF if rng.random() < share else indices[lane & ~same] for lane in range(32)]


WHOLE_WARPS = [
    *([lane * stride for lane in range(32)] for stride in (0, 1, 2, 3, 4, 8, 32, 33)),
    *each(lambda t: t + 1, lambda t: t // 2, lambda t: t % 8, lambda t: t % 16),
    *each(lambda t: t // 8, lambda t: t % 2 * 32, lambda t: t * 5 % 32, lambda t: t // 4 * 32),
]
COMMON = [
    *WHOLE_WARPS,
    *(only(*range(count)) for count in (1, 8, 16, 17)),
    *(only(0, 16), only(*range(0, 32, 2)), only(*range(16, 32))),
    *(drawn(seed) for seed in range(7)),
]
# These try when a wide access serves more than a half or a quarter of the warp at once.
WIDE = [
    *COMMON,
    *([lane & ~same for lane in range(32)] for same in (1, 2, 3, 4, 8)),
    *each(lambda t: t // 4 * 2 + t % 2, lambda t: t // 4 * 2 + (t ^ t >> 1) % 2),
    *each(lambda t: t // 4, lambda t: t // 16, lambda t: t % 2, lambda t: t % 4),
    *each(lambda t: t // 2 % 8, lambda t: t // 2 * 8, lambda t: t // 16 * 16),
    *each(lambda t: t // 2 if t < 16 else t, lambda t: t // 2 if t < 31 else 16),
    *each(lambda t: t // 2 if t < 16 else t // 4 * 2 + t % 2, lambda t: (t + 1) // 2),
    *each(lambda t: t // 2 if t & 4 else t // 4 * 2 + t % 2, lambda t: t // 4 * 2 + (t % 4 == 3)),
    *each(lambda t: t // 2 if t < 16 else OFF, lambda t: OFF if t % 2 else t // 2),
    *each(lambda t: OFF if t & 2 else t // 4 * 2 + t % 2, lambda t: t * 16 if t < 8 else OFF),
    *each(lambda t: t // 4 * 2 + t % 2 if t % 4 in (0, 3) else OFF),
    *(only(31), only(0, 8), only(0, 9), only(0, 17), only(0, 1, 2), only(0, 1, 2, 12)),
    *(only(0, 1, 2, 20), only(0, 9, 18, 27), only(*range(8, 24)), only(*range(24))),
    *(drawn(seed) for seed in range(7, 32)),
]
PATTERNS = {
    "bytes16": WIDE,
    "bytes8": WIDE,
    "bytes4": COMMON,
    "rounds": WHOLE_WARPS[:5],
    "matrices": WHOLE_WARPS,
    "atomics": COMMON[:20],
    "copies": COMMON,
    "bytes1": COMMON[:20],
}


def launches(group: str) -> list[tuple[str, Pattern]]:
    """The kernels of one report, each with its indices."""
    if group in PATTERNS:
        return [(group, pattern) for pattern in PATTERNS[group]]
    source = (HERE / "counters.cu").read_text()
    return [(name, []) for name in re.findall(r"^KERNEL\((\w+)\)", source, re.MULTILINE)]


def launch(group: str, module_file: str) -> None:
    """This is what runs under `ncu`."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *args: object) -> None:
        if code := driver[name](*args):
            sys.exit(f"{name} returned {code}")

    def make(name: str, *args: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        call(name, ctypes.byref(handle), *args)
        return handle

    call("cuInit", 0)
    call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", 0))
    module, size = make("cuModuleLoad", module_file.encode()), ctypes.c_size_t(BUFFER_BYTES)
    buffers = [make("cuMemAlloc_v2", size) for _ in range(2)]
    arguments = (ctypes.c_void_p * 2)(*map(ctypes.addressof, buffers))
    for kernel, pattern in launches(group):
        for buffer, values in zip(buffers, (pattern, [])):
            call("cuMemcpyHtoD_v2", buffer, (ctypes.c_int * (BUFFER_BYTES // 4))(*values), size)
        function, warps = make("cuModuleGetFunction", module, kernel.encode()), 1 if pattern else 32
        call("cuLaunchKernel", function, 1, 1, 1, 32, warps, 1, 0, None, arguments, None)
        call("cuCtxSynchronize")


def profile(group: str, report: Path) -> None:
    """The GPU runs the very PTX that the mock does."""
    ptx = HERE / ("patterns.ptx" if group in PATTERNS else "counters.ptx")
    cubin = report.with_suffix(".cubin")
    subprocess.run(["ptxas", "-arch=sm_90", "-lineinfo", ptx, "-o", cubin], check=True)
    metrics = ",".join([*BY_LINE.values(), *BY_LAUNCH.values()])
    ncu = ["ncu", "--clock-control", "none", "--cache-control", "none", "--metrics", metrics]
    program = [sys.executable, "-S", __file__, "--launch", group, str(cubin)]
    subprocess.run([*ncu, "--export", report, *program], check=True, stdout=sys.stderr)


def read(report: Path) -> list[Any]:
    """Its launches, through the Python module that comes with `ncu`."""
    folders = Path(shutil.which("ncu") or sys.exit("ncu is not on the PATH")).resolve().parents
    places = ("extras/python", "nsight-compute*/extras/python", "opt/nvidia/*/*/extras/python")
    sys.path += [str(it) for folder in folders for place in places for it in folder.glob(place)]
    import ncu_report

    return [action for part in ncu_report.load_report(str(report)) for action in part]


def counts(action: Any) -> Iterator[str]:
    def text(counters: dict[str, int]) -> str:
        return " ".join(f"{name}={count}" for name, count in counters.items())

    totals = Counter({name: int(action[it].value()) for name, it in BY_LAUNCH.items()})
    yield f"  launch {text(+totals)}"
    lines: dict[int, Counter[str]] = defaultdict(Counter)
    for name, metric in ((name, action[it]) for name, it in BY_LINE.items()):
        for index in range(metric.num_instances()):
            # Only branches have a count of divergence, so a 0 there shows that `ptxas` kept one.
            if (count := metric.as_uint64(index)) or name == "divergent":
                address = metric.correlation_ids().as_uint64(index)
                lines[action.source_info(address).line()][name] += count
    yield from (f"  {line} {text(lines[line])}" for line in sorted(lines))


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    reports = {group: folder / f"{group}.ncu-rep" for group in ["ten", *PATTERNS]}
    for group, report in reports.items():
        if not report.exists():
            profile(group, report)
    actions = {group: read(report) for group, report in reports.items()}
    card = actions["ten"][0]["device__attribute_display_name"].value()
    print(f"# Recorded by record_counters.py on an {card}.")
    for group in reports:
        for (kernel, pattern), action in zip(launches(group), actions[group], strict=True):
            print(kernel, *("-" if index == OFF else index for index in pattern))
            print(*counts(action), sep="\n")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--launch", group, module_file]:
            launch(group, module_file)
        case [folder] if not folder.startswith("-"):
            main(Path(folder))
        case _:
            sys.exit(__doc__)
