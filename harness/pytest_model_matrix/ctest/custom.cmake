# Run by `cmake -P`. It prints what CTestCustom.cmake sets, each item as a hexadecimal word.

include("${HARNESS_FILE}")
foreach(variable PRE_TEST POST_TEST TESTS_IGNORE)
  foreach(item ${CTEST_CUSTOM_${variable}})
    string(HEX "${item}" word)
    message("@harness ${variable} ${word}")
  endforeach()
endforeach()
