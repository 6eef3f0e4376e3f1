#pragma once

#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define ASSAY_THREAD_SANITIZER
#endif
#endif

/// Compiles a function's plain loops for each vector width, and picks one when the program starts. That is before
/// ThreadSanitizer is ready for instrumented code.
#if defined(__x86_64__) && !defined(ASSAY_THREAD_SANITIZER)
#define ASSAY_FOR_EACH_ISA __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define ASSAY_FOR_EACH_ISA
#endif
