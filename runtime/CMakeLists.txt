assay_layer(runtime)
target_link_libraries(assay_runtime PUBLIC assay_passes PRIVATE nlohmann_json::nlohmann_json TBB::tbb)
