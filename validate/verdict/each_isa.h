#pragma once

/// Compiles a function's plain loops for each vector width, and picks one when the program starts.
#if defined(__x86_64__)
#define ASSAY_FOR_EACH_ISA __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define ASSAY_FOR_EACH_ISA
#endif
