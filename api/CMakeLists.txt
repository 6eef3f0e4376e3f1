# The installed library holds all layers and exports only assay.h, so that its users need none of their headers.
add_library(assay_api SHARED assay.cc)
target_link_libraries(assay_api PRIVATE assay_validate)
target_compile_features(assay_api INTERFACE cxx_std_17)
target_include_directories(assay_api INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>"
                                               "$<INSTALL_INTERFACE:include>")
set_target_properties(assay_api PROPERTIES OUTPUT_NAME assay EXPORT_NAME assay VERSION ${PROJECT_VERSION} SOVERSION 0)
