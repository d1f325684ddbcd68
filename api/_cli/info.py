"""Print the device, its limits and its capabilities."""

import argparse

from glisk._cli.program import UsageError
from glisk.runtime.devices import open_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", type=int, metavar="K", help="describe the GPU that init(device=K) picks")


def main(options: argparse.Namespace) -> None:
    if options.arguments:
        raise UsageError(f"unrecognized arguments: {' '.join(options.arguments)}")
    device = open_device(options.device)
    can = device.capabilities
    sections: dict[str, dict[str, object]] = {
        "Device": {
            "name": device.name,
            "driver": device.driver,
            "shaders": device.target.language.name,
            "software": can.software,
            "memory from": device.allocator,
        },
        "Limits": {
            "buffers in a shader": can.max_buffers,
            "bytes in a buffer": can.max_buffer_bytes,
            "work groups in a row": can.max_groups,
            "threads in a work group": can.max_group_size,
            "bytes of shared memory": can.shared_bytes,
            "resident threads": can.resident_threads,
            "loop iterations in a thread": can.loop_limit or "unlimited",
        },
        "Capabilities": {
            "i64 and u64": can.int64,
            "f64": can.float64,
            "64-bit atomics": can.int64_atomics,
            "native f32 atomic add": can.float_atomics,
            "subgroups": f"{can.subgroup_size} lanes" if can.subgroup_size else False,
        },
    }
    for title, rows in sections.items():
        print(title)
        for label, value in rows.items():
            print(f"  {label:29}{_spell(value)}")


def _spell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value)
