assay_layer(formats)

file(GLOB_RECURSE protos CONFIGURE_DEPENDS *.proto)
if(protos)
  protobuf_generate(TARGET assay_formats PROTOS ${protos} APPEND_PATH)
endif()
target_include_directories(assay_formats SYSTEM PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>")
target_link_libraries(assay_formats PUBLIC assay_core
                      PRIVATE assay::hdf5 assay::protobuf PkgConfig::lzf assay::xxhash assay::zlib
                              assay::pugixml)
set_source_files_properties(producer.cc PROPERTIES COMPILE_DEFINITIONS "ASSAY_VERSION=\"${PROJECT_VERSION}\"")
set_source_files_properties(tensors/libzip.cc PROPERTIES COMPILE_DEFINITIONS "ASSAY_LIBZIP=\"${zip_soname}\"")
