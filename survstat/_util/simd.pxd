"""Pieces for loops that the C compiler can vectorise, in a build that runs on any CPU."""

from libc.stdint cimport uint64_t

cdef extern from *:
    """
    #include <stdint.h>
    #if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
    /* Cython gives a local variable the function's return type too, where the attribute means nothing. */
    #pragma GCC diagnostic ignored "-Wattributes"
    #if __GNUC__ >= 12
    #define SURVSTAT_VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"))) int
    #else
    #define SURVSTAT_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default"))) int
    #endif
    #else
    #define SURVSTAT_VECTORISED int
    #endif
    #if defined(__GNUC__)
    #define SURVSTAT_PREFETCH(address) __builtin_prefetch(address)
    #else
    #define SURVSTAT_PREFETCH(address)
    #endif
    """
    # A function with this return type is compiled for AVX-512, for AVX2 and for the baseline, and the loader picks
    # one. Where the toolchain cannot do that, it has the baseline's vectors (SSE2 or NEON).
    ctypedef int vectorised "SURVSTAT_VECTORISED"
    # A hint that this memory will soon be read.
    void prefetch "SURVSTAT_PREFETCH"(const void* address) noexcept nogil


cdef union Bits:
    double real
    uint64_t whole


cdef inline double larger(double a, double b) noexcept nogil:
    return a if a > b else b


cdef inline double smaller(double a, double b) noexcept nogil:
    return a if a < b else b


cdef inline double exp_nonpositive(double x) noexcept nogil:
    """exp(max(x, -600)) for x <= 0, to about one unit in the last place. libm's exp would keep the loop scalar."""
    cdef Bits power
    cdef double k, r, r2, r4, low, middle, high
    x = larger(x, -600.0)
    # Adding 1.5 * 2^52 rounds to an integer, and leaves that integer (plus the exponent's bias) in the low bits.
    power.real = x * 1.4426950408889634 + 6755399441056767.0
    k = power.real - 6755399441056767.0
    power.whole <<= 52
    r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    # 1 + r + r^2 p(r), with p a Chebyshev fit for |r| <= log(2) / 2, in Estrin's order: short chains overlap.
    r2 = r * r
    r4 = r2 * r2
    low = (0.5000000000000001 + 0.16666666666666669 * r) + (0.04166666666662413 + 0.008333333333330062 * r) * r2
    middle = (
        (0.0013888888917213717 + 0.00019841269863053618 * r)
        + (2.4801521295954376e-05 + 2.7557268459997064e-06 * r) * r2
    )
    high = 2.7620088445409746e-07 + 2.510038549551032e-08 * r
    return ((1 + r) + (low + (middle + high * r4) * r4) * r2) * power.real
