assay_layer(passes)
target_link_libraries(assay_passes PUBLIC assay_core PRIVATE assay::xxhash)

# Scaling weights is on the path of loading a model, and GCC vectorizes that loop only at this level.
set_source_files_properties(fuse_conv.cc PROPERTIES COMPILE_OPTIONS -O3)
