find_package(GTest REQUIRED)

# Each folder is one test program, linked with the highest layer that it needs.
function(assay_tests folder layer)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_tests ${sources})
  target_link_libraries(${folder}_tests PRIVATE assay_${layer} GTest::gmock_main ${ARGN})
  target_compile_options(${folder}_tests PRIVATE -O0)
  add_test(NAME ${folder} COMMAND ${folder}_tests WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
endfunction()

assay_tests(core core PkgConfig::highway)
assay_tests(passes runtime)
assay_tests(runtime runtime)
assay_tests(formats validate)
assay_tests(validate validate nlohmann_json::nlohmann_json)
