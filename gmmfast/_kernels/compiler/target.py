"""The CPU that the kernels are compiled for, and the vector width that follows from it."""

import os

import llvmlite.binding as llvm


def _features() -> str:
    try:
        return llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot read them on some systems, and Numba then uses none
        return ""


CPU_NAME: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
CPU_FEATURES = os.environ.get("NUMBA_CPU_FEATURES", "" if CPU_NAME == "generic" else _features())


def register_bytes(features: str) -> int:
    """Width of a vector register: 64 for AVX-512, 32 for AVX and AVX2, 16 for SSE2 and NEON."""
    enabled = features.split(",")
    return 64 if "+avx512f" in enabled else 32 if "+avx" in enabled else 16


# LLVM splits a vector that is wider than the CPU's, so every width can be tested on any machine.
REGISTER_BYTES = int(os.environ.get("GMMFAST_VECTOR_BYTES") or register_bytes(CPU_FEATURES))
if REGISTER_BYTES not in (16, 32, 64):
    raise ValueError(f"GMMFAST_VECTOR_BYTES must be 16, 32 or 64, not {REGISTER_BYTES}.")

PACKET_REGISTERS = 4  # a packet is the rows that one feature fills these registers with
# Register blocks are sized by this. NEON has 32 too, but blocks for them have not been timed on it.
REGISTERS = 32 if REGISTER_BYTES == 64 else 16
