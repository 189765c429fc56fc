"""What a program's file shows of the way that it was built, even once it is stripped."""

import platform
import re
import subprocess
from pathlib import Path

IN_HEADERS = {
    "position independence": r"\(FLAGS_1\).* PIE",
    "read-only relocations": r"GNU_RELRO",
    "immediate binding": r"\(FLAGS\).* BIND_NOW",
    "a stack that cannot be executed": r"GNU_STACK.* RW +0x",
    "the stack protector": r"__stack_chk_fail",
    "_FORTIFY_SOURCE": r"__v?snprintf_chk",
    "assertions": r"__assert_fail",
}

# An instruction, and how often it must occur. The C library's start-up code has a few of its own.
IN_CODE = {
    "x86_64": {
        "branch protection": ("f30f1efa", 100),  # endbr64
        "stack clash protection": ("4881ec00100000 48830c2400", 1),  # a page down, then touch it
    },
    "aarch64": {"branch protection": ("3f2303d5", 100)},  # paciasp
}


def missing_defences(program: Path) -> list[str]:
    readelf = ["readelf", "--wide", "--program-headers", "--dynamic", "--dyn-syms", str(program)]
    headers = subprocess.check_output(readelf, text=True)
    code = program.read_bytes()
    return [name for name, pattern in IN_HEADERS.items() if not re.search(pattern, headers)] + [
        name
        for name, (instruction, least) in IN_CODE.get(platform.machine(), {}).items()
        if code.count(bytes.fromhex(instruction)) < least
    ]
