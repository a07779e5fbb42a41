set_directory_properties(PROPERTIES LABELS from_folder)
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/marker" "#!/bin/sh\n")
file(CHMOD "${CMAKE_CURRENT_BINARY_DIR}/marker" PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)

shell("passed.in_subfolder" "test -f marker")
add_test(passed.program_beside_test marker)
add_test([[passed.costs_$5_or_${more}]] true)
