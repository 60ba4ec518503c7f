"""What this machine's processor can do."""

from functools import cache
from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo")
BFLOAT16_FLAGS = frozenset({"avx512_bf16", "amx_bf16", "bf16", "svebf16"})


@cache
def has_native_bfloat16() -> bool:
    """Without such instructions bfloat16 is emulated, and slower than float32. False on systems other than Linux."""
    try:
        return not BFLOAT16_FLAGS.isdisjoint(CPU_INFO.read_text().split())
    except OSError:
        return False
