"""The processor that code is compiled for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

NARROWEST_VECTOR = 4


@dataclass(frozen=True)
class Target:
    """`features` is LLVM's list, such as "+avx2,+fma"."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_intel(self) -> bool:
        return not (self.is_arm or self.cpu.startswith(("znver", "bdver", "btver")))

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def fuses(self) -> bool:
        return self.is_arm or self.has("fma")

    @property
    def registers(self) -> int:
        return 32 if self.is_arm or self.has("avx512f") else 16

    @property
    def multiplies_bytes(self) -> bool:
        return self.has("avx512vnni") or self.has("avxvnni")

    @property
    def converts_half(self) -> bool:
        return self.is_arm or self.has("f16c")


@dataclass
class Forced:
    """Overrides for tests and benchmarks. Plans made before a change do not see it."""

    schedule: str | None = None
    target: Target | None = None


forced = Forced()


def current_target() -> Target:
    return forced.target or host_target()


@cache
def host_target() -> Target:
    import llvmlite.binding as llvm

    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
