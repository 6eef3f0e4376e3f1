assay_layer(passes)
target_link_libraries(assay_passes PUBLIC assay_core PRIVATE PkgConfig::xxhash)
