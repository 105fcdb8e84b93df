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
    "quotient": """
// n / d, where the host has turned d into `magic` and `shift`.
__device__ inline i64 quotient(i64 n, i64 magic, i64 shift) {
    return __umul64hi(2 * (u64)n, magic) >> shift;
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
    "takes": """
enum { LESS = 1, EQUAL = 2, GREATER = 4, NEW_IS_NAN = 8, BEST_IS_NAN = 16, BOTH_ARE_NAN = 32 };
// Whether a new value stands to the best so far in one of these ways.
template <int CASES, class T> __device__ inline bool takes(T x, T best) {
    return (CASES & LESS && x < best) || (CASES & EQUAL && x == best)
        || (CASES & GREATER && x > best) || (CASES & NEW_IS_NAN && x != x && best == best)
        || (CASES & BEST_IS_NAN && x == x && best != best)
        || (CASES & BOTH_ARE_NAN && x != x && best != best);
}""",
    "winning_lane": """
// The lane with the pass that the plain loop would keep. `won` is a lane's own last, or -1.
template <int CASES, class T> __device__ inline int winning_lane(T key, i64 won) {
    for (int distance = 16; distance; distance /= 2) {
        const T other = __shfl_xor_sync(~0u, key, distance);
        const i64 other_won = __shfl_xor_sync(~0u, won, distance);
        if (other_won > won ? takes<CASES>(other, key) : !takes<CASES>(key, other)) {
            key = other;
            won = other_won;
        }
    }
    return __shfl_sync(~0u, int(won & 31), 0);
}""",
    "Pack": """
template <class T, int N> struct alignas(N * sizeof(T)) Pack { T cells[N]; };""",
    "skew_of": """
// How many cells past the start of an aligned pack this is.
template <int N, class T> __device__ inline int skew_of(const T* place) {
    return (u64)place / sizeof(T) % N;
}""",
    "load_pack": """
// Reads nothing outside `place[low:high]`. A skewed pack is cut out of two aligned ones.
template <int N, class T>
__device__ inline Pack<T, N> load_pack(const T* place, i64 low, i64 high, int skew) {
    Pack<T, N> pack;
    if (low > -skew || high < (skew ? 2 * N - skew : N)) {
        #pragma unroll
        for (int k = 0; k < N; ++k) pack.cells[k] = low <= k && k < high ? place[k] : 0;
        return pack;
    }
    const Pack<T, N>* const aligned = (const Pack<T, N>*)(place - skew);
    pack = aligned[0];
    if (!skew) return pack;
    Pack<T, N> next = aligned[1];
    #pragma unroll
    for (int step = 1; step < N; step *= 2) {
        if (!(skew & step)) continue;
        #pragma unroll
        for (int k = 0; k < N; ++k) {
            pack.cells[k] = k + step < N ? pack.cells[k + step] : next.cells[k + step - N];
        }
        #pragma unroll
        for (int k = 0; k + step < N; ++k) next.cells[k] = next.cells[k + step];
    }
    return pack;
}""",
    "store_pack": """
// Stores the cells whose bits are set in `written`.
template <int N, class T>
__device__ inline void store_pack(T* place, Pack<T, N> pack, unsigned written, int skew) {
    if (written == (1u << N) - 1 && !skew) {
        #ifdef __CUDA_ARCH__
        // If NVRTC can see how this address was added up, it stores the cells one by one.
        u64 address = __cvta_generic_to_global(place);
        asm("" : "+l"(address));
        place = (T*)__cvta_global_to_generic(address);
        #endif
        *(Pack<T, N>*)place = pack;
        return;
    }
    #pragma unroll
    for (int k = 0; k < N; ++k) if (written >> k & 1) place[k] = pack.cells[k];
}""",
    "load_tile|store_tile": """
// Copies `cells` for each lane. A lane's pointers are its neighbour's plus the steps. A whole warp
// takes one row after another; in a warp that lacks some lanes, each copies its own.
template <int WIDTH, class T> __device__ inline void copy_rows(
    T* to, i64 to_step, const T* from, i64 from_step, i64 cells, bool is_whole_warp
) {
    if (!is_whole_warp) {
        #pragma unroll 1
        for (i64 k = 0; k < cells; ++k) to[k] = from[k];
        return;
    }
    const int lane = threadIdx.x % 32, k = lane % WIDTH;
    __syncwarp();
    if (k < cells) {
        #pragma unroll 8
        for (int row = 0; row < 32; row += 32 / WIDTH) {
            const i64 away = row + lane / WIDTH - lane;
            to[away * to_step + k] = from[away * from_step + k];
        }
    }
    __syncwarp();
}
template <int WIDTH, class T>
__device__ inline void load_tile(T* tile, const T* row, i64 step, i64 cells, bool is_whole_warp) {
    copy_rows<WIDTH>(tile, WIDTH + 1, row, step, cells, is_whole_warp);
}
template <int WIDTH, class T>
__device__ inline void store_tile(const T* tile, T* row, i64 step, i64 cells, bool is_whole_warp) {
    copy_rows<WIDTH>(row, step, tile, WIDTH + 1, cells, is_whole_warp);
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
