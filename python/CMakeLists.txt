find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_link_libraries(_core PRIVATE assay_validate)

if(SKBUILD)
  install(TARGETS _core DESTINATION assay COMPONENT wheel)
  install(TARGETS assay DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT wheel)
else()
  # An importable package in the build folder, for the tests.
  set(package "${CMAKE_CURRENT_BINARY_DIR}/assay")
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
  file(MAKE_DIRECTORY "${package}")
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/assay" assay/*.py)
  foreach(module ${modules})
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/assay/${module}" "${package}/${module}" SYMBOLIC)
  endforeach()
endif()
