"""The extensions that generated code can use, by LLVM's names, and where a CPU reports each.

Those that no compiler chooses by itself, such as random numbers or protection keys, are left out:
virtual machines often hide them, and kernels do not care.
"""

EAX, EBX, ECX, EDX = range(4)
_EXTENDED = 0x8000_0001

# By CPUID's leaf, subleaf and register: each feature's bit.
X86_BITS = {
    (1, 0, EDX): {"sse": 25, "sse2": 26},
    (1, 0, ECX): {
        **{"sse3": 0, "pclmul": 1, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19},
        **{"sse4.2": 20, "movbe": 22, "popcnt": 23, "avx": 28, "f16c": 29},
    },
    (7, 0, EBX): {
        **{"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "adx": 19},
        **{"avx512ifma": 21, "avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
    },
    (7, 0, ECX): {
        **{"avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "vpclmulqdq": 10, "avx512vnni": 11},
        **{"avx512bitalg": 12, "avx512vpopcntdq": 14},
    },
    (7, 0, EDX): {"amx-bf16": 22, "avx512fp16": 23, "amx-tile": 24, "amx-int8": 25},
    (7, 1, EAX): {"avxvnni": 4, "avx512bf16": 5, "cmpccxadd": 7, "avxifma": 23},
    (7, 1, EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "egpr": 21},
    (_EXTENDED, 0, ECX): {"sahf": 0, "lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
}
# By how a name starts, the first match counting: the bits of XCR0 that say that the operating
# system saves the registers that the feature needs.
X86_STATE = {
    ("avx512",): 0xE6,
    ("avx", "fma", "f16c", "xop", "vpclmulqdq"): 0x6,
    ("amx",): 0x6_0000,
    ("egpr",): 0x8_0000,
}

# By the entry of Linux's auxiliary vector, AT_HWCAP or AT_HWCAP2: each feature's bit.
ARM_BITS = {
    16: {
        **{"fp-armv8": 0, "neon": 1, "crc": 7, "lse": 8, "fullfp16": 10, "rdm": 12},
        **{"jsconv": 13, "complxnum": 14, "rcpc": 15, "sha3": 17, "dotprod": 20, "sve": 22},
        **{"fp16fml": 23, "flagm": 27},
    },
    26: {"sve2": 1, "sve-bitperm": 4, "fptoint": 8, "i8mm": 13, "bf16": 14, "sme": 23},
}

FEATURES = {
    "x86_64": tuple(sorted(name for bits in X86_BITS.values() for name in bits)),
    "aarch64": tuple(sorted(name for bits in ARM_BITS.values() for name in bits)),
}
UNUSED = ("amx-bf16", "amx-int8", "amx-tile")  # Reported, but no schedule has their instructions.
