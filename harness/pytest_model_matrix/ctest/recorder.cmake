# Read by ctest ahead of a build tree's own test files. It prints each call, as hexadecimal words,
# instead of making it: ctest's JSON leaves out the command of a program that is not yet built and,
# in older versions, the properties that it does not know.

foreach(command add_test set_tests_properties)
  function(${command})
    set(line "@harness ${CMAKE_CURRENT_FUNCTION}")
    math(EXPR last "${ARGC} - 1")
    foreach(index RANGE ${last})
      string(HEX "${ARGV${index}}" word)
      string(APPEND line " ${word}")
    endforeach()
    message("${line}")
  endfunction()
endforeach()

function(harness_note_configuration)
  message("@harness configuration")
endfunction()
variable_watch(CTEST_CONFIGURATION_TYPE harness_note_configuration)
