cmake_minimum_required(VERSION 3.22)
project(assay VERSION 0.1.0 LANGUAGES C CXX)

option(ASSAY_TESTS "Build the tests" OFF)
option(ASSAY_BENCHMARKS "Build the benchmarks" OFF)

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)

# A layer is every source below its folder. It links only the layers that it may use, so a wrong arrow fails to link.
function(assay_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/*.cc")
  add_library(assay_${name} STATIC ${sources})
  target_include_directories(assay_${name} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>")
endfunction()

add_subdirectory(core)
add_subdirectory(formats)
add_subdirectory(passes)
add_subdirectory(runtime)
add_subdirectory(validate)
add_subdirectory(cli)

if(ASSAY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(ASSAY_BENCHMARKS)
  add_subdirectory(bench)
endif()
