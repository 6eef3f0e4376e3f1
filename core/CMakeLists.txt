assay_layer(core)
target_link_libraries(assay_core PUBLIC fmt::fmt PRIVATE Eigen3::Eigen PkgConfig::highway assay::xxhash TBB::tbb)

# One SIMD source is compiled for AVX-512, AVX2 and the baseline, and chosen when the program runs.
target_compile_definitions(assay_core PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL)")
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cc)
if(ASSAY_SANITIZE)
  set_source_files_properties(memory.cc PROPERTIES COMPILE_DEFINITIONS ASSAY_SANITIZE)
else()
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -O3)
endif()
if(ASSAY_SANITIZE STREQUAL "address")
  # With these checks, the inlined vector code takes far longer to compile.
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS
    "-fno-sanitize=null,alignment,object-size,pointer-overflow;-fno-sanitize-address-use-after-scope")
endif()
