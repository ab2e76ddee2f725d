// What the compiler's flags mean for the CPU kernels.
//
// Files built with different -march flags, or by nvcc, compile different code from the same
// kernels: Eigen, for one, packs matrices for the vector width that the flags give. If the pieces
// had the same names, the linker would mix them. So kernels live in an inline namespace named after
// the flags, such as `kernel::avx2_fma`. The thread pool and the settings stay outside it.
#pragma once

// Kernels for AVX2 and AVX-512 are compiled whatever the flags, and chosen at run time.
#if defined(__x86_64__) && !defined(__CUDACC__)
#define TINYTENSOR_X86 1
#define TINYTENSOR_AVX2 [[gnu::target("avx2,fma")]]
#define TINYTENSOR_AVX512 [[gnu::target("avx2,fma,avx512f,avx512dq,avx512vl")]]
#endif

// Eigen multiplies on processors for which we have tuned no tile, such as Arm. On x86 it would only
// cost compile time, and under nvcc it warns and has no vectors. Tests on x86 define this
// themselves.
#if !defined(__x86_64__) && !defined(__CUDACC__) && !defined(TINYTENSOR_EIGEN_PRODUCT)
#define TINYTENSOR_EIGEN_PRODUCT 1
#endif

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define TINYTENSOR_WITH_FMA(vectors) vectors##_fma
#else
#define TINYTENSOR_WITH_FMA(vectors) vectors
#endif

#if defined(__CUDACC__)
#define TINYTENSOR_TARGET nvcc
#elif defined(EIGEN_DONT_VECTORIZE)
#define TINYTENSOR_TARGET TINYTENSOR_WITH_FMA(scalar_eigen)
#elif defined(__AVX512F__)
#define TINYTENSOR_TARGET TINYTENSOR_WITH_FMA(avx512)
#elif defined(__AVX2__)
#define TINYTENSOR_TARGET TINYTENSOR_WITH_FMA(avx2)
#elif defined(__AVX__)
#define TINYTENSOR_TARGET TINYTENSOR_WITH_FMA(avx)
#elif defined(__SSE4_1__)
#define TINYTENSOR_TARGET TINYTENSOR_WITH_FMA(sse4)
#elif defined(__ARM_FEATURE_SVE)
#define TINYTENSOR_TARGET TINYTENSOR_WITH_FMA(sve)
#else
#define TINYTENSOR_TARGET TINYTENSOR_WITH_FMA(baseline)
#endif
