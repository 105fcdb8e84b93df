// What a generated kernel expects of CUDA, for g++. It includes nothing, so it compiles quickly.
#define __global__
#define __device__
// One warp runs at a time, and warps never share their parts of it.
#define __shared__ static
#define __launch_bounds__(threads)

struct Index { unsigned x; };
extern Index threadIdx, blockIdx, blockDim;

// In server.cpp. All 32 lanes must arrive from the same line; each gets the word of `lane`.
extern "C" unsigned long long exchange(unsigned long long word, unsigned lane, int line);
extern "C" void refuse(const char* why);

#define __syncwarp() exchange(0, 0, __LINE__)
#define __shfl_sync(mask, x, lane) shuffled(mask, x, lane, __LINE__)
#define __shfl_xor_sync(mask, y, distance) __shfl_sync(mask, y, (threadIdx.x % 32) ^ (distance))
template <class T> T shuffled(unsigned mask, T x, int lane, int line) {
    if (mask != ~0u) refuse("a shuffle among only some lanes");
    unsigned long long word = 0;
    __builtin_memcpy(&word, &x, sizeof x);
    word = exchange(word, lane, line);
    __builtin_memcpy(&x, &word, sizeof x);
    return x;
}

#define __umul64hi(a, b) (unsigned long long)((unsigned __int128)(a) * (unsigned long long)(b) >> 64)
#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, double(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
inline float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_float16(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }

// One thread runs at a time, so these need no locks. The float32 one flushes, as a GPU's does.
template <class T> T flushed(T x) { return x; }
inline float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? 0 : x; }
template <class T> T atomicAdd(T* cell, T x) {
    const T old = *cell;
    *cell = flushed(flushed(old) + flushed(x));
    return old;
}
template <class T> void atomicMax(T* cell, T x) { if (x > *cell) *cell = x; }
inline unsigned atomicCAS(unsigned* cell, unsigned guess, unsigned x) {
    const unsigned old = *cell;
    if (old == guess) *cell = x;
    return old;
}

#define ONE(name) double name(double); float name##f(float);
#define TWO(name) double name(double, double); float name##f(float, float);
extern "C" {
ONE(sqrt) ONE(cbrt) ONE(exp) ONE(exp2) ONE(expm1) ONE(log) ONE(log2) ONE(log10) ONE(log1p)
ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan) ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh)
ONE(acosh) ONE(atanh) ONE(erf) ONE(erfc) ONE(tgamma) ONE(lgamma) ONE(floor) ONE(ceil) ONE(trunc)
ONE(rint) ONE(fabs) TWO(pow) TWO(atan2) TWO(hypot) TWO(fmod) TWO(remainder) TWO(copysign)
TWO(nextafter) ONE(logb)
double fma(double, double, double);
float fmaf(float, float, float);
double ldexp(double, int);
float ldexpf(float, int);
int ilogb(double);
int ilogbf(float);
}

// An argument as the launcher packed it. `kind` is NumPy's letter for its type.
struct Argument { unsigned long long bits, kind; };

template <class T> constexpr char kind_of = '?';
template <class T> constexpr char kind_of<T*> = 'L';
template <> constexpr char kind_of<long long> = 'l';
template <> constexpr char kind_of<float> = 'f';
template <> constexpr char kind_of<double> = 'd';

template <class T> T take(const Argument*& next) {
    if (next->kind != kind_of<T>) refuse("an argument of another type than its parameter");
    T x;
    __builtin_memcpy(&x, &next++->bits, sizeof x);
    return x;
}

// Unlike those of a call, the arguments in braces are evaluated in order.
struct InOrder {
    template <class... T> InOrder(void (*kernel)(T...), T... x) { kernel(x...); }
};

template <class... T> void unpack(void (*kernel)(T...), const Argument* next, unsigned long count) {
    if (count != sizeof...(T)) refuse("more or fewer arguments than parameters");
    InOrder{kernel, take<T>(next)...};
}
