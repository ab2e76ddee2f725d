// Compiler attributes that the library relies on.
#pragma once

// Scalar and vector functors must be inlined even at -O0: a call from a function with another
// target attribute passes vectors in the wrong registers. Device code predefines this macro.
#ifndef TINYTENSOR_INLINE
#define TINYTENSOR_INLINE [[gnu::always_inline]] inline
#endif
#define TINYTENSOR_INLINE_LAMBDA __attribute__((always_inline))

// Inlining is most of a program's compile time, so what many ops share is compiled once, and what
// runs rarely is compiled for size.
#define TINYTENSOR_NOINLINE [[gnu::noinline]]
#define TINYTENSOR_COLD [[gnu::cold, gnu::noinline]]

// The definitions of NAME.hpp stand in NAME.ipp, each behind one of these. A header-only program
// includes them, and inlines none, since inlining is most of its compile time. With
// TINYTENSOR_COMPILED they are built once, from src/. What runs rarely is compiled for size.
// For a constructor or a destructor, the macro goes on the declaration in the class instead: g++
// ignores attributes on their definitions.
#ifdef TINYTENSOR_COMPILED
#define TINYTENSOR_DEFINE
#define TINYTENSOR_DEFINE_COLD [[gnu::cold]]
#else
#define TINYTENSOR_DEFINE [[gnu::noinline]] inline
#define TINYTENSOR_DEFINE_COLD [[gnu::cold, gnu::noinline]] inline
#endif

// Marks what must be one object in the whole process, even under -fvisibility=hidden.
#define TINYTENSOR_EXPORT __attribute__((visibility("default")))

#if defined(__SANITIZE_ADDRESS__)
#define TINYTENSOR_ADDRESS_SANITIZER 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TINYTENSOR_ADDRESS_SANITIZER 1
#endif
#endif
