# assay_add_test(<name> <model or folder> [REFERENCE <file>] [OPTIONS <option>...])
#
# Adds a CTest test that runs `assay check`. Paths are relative to the current source folder. The program is the one
# that ASSAY_PROGRAM names, or else the first `assay` that CMake finds.
function(assay_add_test name model)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "REFERENCE" "OPTIONS")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "assay_add_test: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  find_program(ASSAY_PROGRAM assay REQUIRED)
  add_test(NAME ${name} COMMAND "${ASSAY_PROGRAM}" check "${model}" ${arg_REFERENCE} ${arg_OPTIONS}
           WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
endfunction()
