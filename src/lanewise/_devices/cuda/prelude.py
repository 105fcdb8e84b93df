"""The helpers that generated kernels call. A kernel's text carries only those that it names."""

import re

_TYPES = "typedef long long i64;\ntypedef unsigned long long u64;"

# By the names that each defines. A helper may call only those above it.
_HELPERS = {
    "wrap_add": "__device__ inline i64 wrap_add(i64 a, i64 b) { return (u64)a + (u64)b; }",
    "wrap_sub": "__device__ inline i64 wrap_sub(i64 a, i64 b) { return (u64)a - (u64)b; }",
    "wrap_mul": "__device__ inline i64 wrap_mul(i64 a, i64 b) { return (u64)a * (u64)b; }",
    "wrap_abs": "__device__ inline i64 wrap_abs(i64 a) { return a < 0 ? wrap_sub(0, a) : a; }",
    "lesser": "__device__ inline i64 lesser(i64 a, i64 b) { return a < b ? a : b; }",
    "greater": "__device__ inline i64 greater(i64 a, i64 b) { return a > b ? a : b; }",
    "floor_div": """
__device__ inline i64 floor_div(i64 a, i64 b) {
    return b == -1 ? wrap_sub(0, a) : a / b - (a % b != 0 && (a ^ b) < 0);
}""",
    "floor_mod": """
__device__ inline i64 floor_mod(i64 a, i64 b) {
    const i64 rest = b == -1 ? 0 : a % b;
    return rest != 0 && (rest ^ b) < 0 ? rest + b : rest;
}""",
    "capped_mul": """
__device__ inline i64 capped_mul(i64 a, i64 b) {
    return a <= 0 || b <= 0 ? 0 : (a | b) >> 31 ? greater(greater(a, b), 1LL << 31) : a * b;
}""",
    "minimum": """
template <class T> __device__ inline T minimum(T a, T b) { return a < b || a != a ? a : b; }""",
    "maximum": """
template <class T> __device__ inline T maximum(T a, T b) { return a > b || a != a ? a : b; }""",
    "scale": """
template <class T> __device__ inline T scale(T t, T p) { return t == 0 ? T(0) : t * p; }""",
    "unscale": """
template <class T> __device__ inline T unscale(T t, T p) { return t == 0 ? T(0) : t / p; }""",
    "power_of_two": """
__device__ inline int power_of_two(i64 n) { return (int)lesser(greater(n, -5000), 5000); }""",
    "exponent": """
__device__ inline i64 exponent(float x) { return x != 0 && x - x == 0 ? ilogbf(x) + 1 : 0; }
__device__ inline i64 exponent(double x) { return x != 0 && x - x == 0 ? ilogb(x) + 1 : 0; }""",
    "from_float16|to_float16": """
#ifdef __CUDA_ARCH__
__device__ inline float from_float16(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
__device__ inline unsigned short to_float16(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#endif""",
    "from_bfloat16": """
__device__ inline float from_bfloat16(unsigned bits) { return __uint_as_float(bits << 16); }""",
    "to_bfloat16": """
__device__ inline unsigned short to_bfloat16(float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}""",
    "load_bytes|store_bytes": """
template <class T> __device__ inline T load_bytes(const char* place) {
    T x;
    for (unsigned k = 0; k < sizeof(T); ++k) ((char*)&x)[k] = place[k];
    return x;
}
template <class T> __device__ inline void store_bytes(char* place, T x) {
    for (unsigned k = 0; k < sizeof(T); ++k) place[k] = ((char*)&x)[k];
}""",
    "atomic_add": """
__device__ inline void atomic_add(i64* cell, i64 x) { atomicAdd((u64*)cell, (u64)x); }
__device__ inline void atomic_add(double* cell, double x) { atomicAdd(cell, x); }
__device__ inline void atomic_add(float* cell, float x) {
    if (x == 0) return;
    if (!(fabsf(x) < 1e-30f)) { atomicAdd(cell, x); return; }
    // The hardware's addition would flush subnormals to zero.
    for (unsigned seen = 0, guess = 1; seen != guess;) {
        guess = seen;
        seen = atomicCAS((unsigned*)cell, guess, __float_as_uint(__uint_as_float(guess) + x));
    }
}""",
    "warp_sum": """
// Every lane gets lane 0's bits, even of a NaN, so the lanes go on taking the same branches.
template <class T> __device__ inline T warp_sum(T x) {
    for (int distance = 16; distance; distance /= 2) x += __shfl_xor_sync(~0u, x, distance);
    return __shfl_sync(~0u, x, 0);
}""",
    "Interleaved": """
// One thread's array, laid out so that neighbouring threads touch neighbouring addresses.
template <class T> struct Interleaved {
    T* first;
    i64 step;
    __device__ T& operator[](i64 k) const { return first[k * step]; }
};""",
    "report": """
// The lowest unit wins. The host reads its worker's record to learn what went wrong.
__device__ inline void report(u64* lowest, i64 unit) { atomicMax(lowest, ~(u64)unit); }""",
}


def with_prelude(kernels: str) -> str:
    parts = [kernels]
    words = set(re.findall(r"\w+", kernels))
    for names, helper in reversed(_HELPERS.items()):
        if not words.isdisjoint(names.split("|")):
            parts.append(helper.strip())
            words.update(re.findall(r"\w+", helper))
    return "\n\n".join([_TYPES, *reversed(parts)]) + "\n"
