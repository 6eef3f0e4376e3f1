assay_layer(validate)
target_link_libraries(assay_validate PUBLIC assay_formats assay_runtime
                      PRIVATE nlohmann_json::nlohmann_json assay::xxhash assay::pugixml)
# Lets the comparisons and the jitter become vector code, where their loops ask for that. NaN and infinity stay exact.
target_compile_options(assay_validate PRIVATE -fopenmp-simd -fno-trapping-math)
set_source_files_properties(verdict/disturb.cc PROPERTIES COMPILE_OPTIONS -O3)
