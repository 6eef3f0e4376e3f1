# Gives the targets assay::assay and assay::program, and the function assay_add_test.
include("${CMAKE_CURRENT_LIST_DIR}/assay-targets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/AssayTest.cmake")
if(NOT ASSAY_PROGRAM)
  get_target_property(ASSAY_PROGRAM assay::program LOCATION)
endif()
