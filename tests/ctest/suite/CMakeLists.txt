# Every test property, and every way for a test to end. A name starts with the verdict that CTest gives.
cmake_minimum_required(VERSION 3.22)
project(suite NONE)
enable_testing()

function(shell name script)
  add_test(NAME "${name}" COMMAND sh -c "${script}")
  if(ARGN)
    cmake_parse_arguments(PARSE_ARGV 2 test "" "" "")
    set_tests_properties("${name}" PROPERTIES ${test_UNPARSED_ARGUMENTS})
  endif()
endfunction()

shell("passed.plain" "true" LABELS "quick;RUN_TYPE=NIGHTLY" COST 2.5 PROCESSORS 2)
shell("failed.plain" "exit 3" RUN_SERIAL ON)
shell("crashed.plain" [[kill -SEGV $$]])
shell("timeout.plain" "exec sleep 60" TIMEOUT 0.2)
shell("timeout.after_match" "echo locked && exec sleep 60" TIMEOUT 600)
set_property(TEST timeout.after_match PROPERTY TIMEOUT_AFTER_MATCH 0.2 locked)
shell("passed.no_limit" "true" TIMEOUT 0)
shell("skipped.disabled" "exit 1" DISABLED ON)

shell("passed.will_fail" "exit 1" WILL_FAIL ON)
shell("failed.will_fail" "true" WILL_FAIL ON)
shell("crashed.will_fail" [[kill -SEGV $$]] WILL_FAIL ON)
shell("timeout.will_fail" "exec sleep 60" WILL_FAIL ON TIMEOUT 0.2)
shell("passed.will_fail_pattern" "echo no" WILL_FAIL ON PASS_REGULAR_EXPRESSION yes)
shell("skipped.will_fail" "exit 77" WILL_FAIL ON SKIP_RETURN_CODE 77)

shell("passed.pattern_beats_code" "echo fine && exit 9" PASS_REGULAR_EXPRESSION "other;fine")
shell("failed.pattern_missing" "echo fine" PASS_REGULAR_EXPRESSION other)
shell("crashed.pattern" [[echo fine && kill -SEGV $$]] PASS_REGULAR_EXPRESSION fine)
shell("failed.both_patterns" "echo fine bad >&2" PASS_REGULAR_EXPRESSION fine FAIL_REGULAR_EXPRESSION bad)
shell("failed.code_despite_fail_pattern" "exit 1" FAIL_REGULAR_EXPRESSION bad)
shell("skipped.pattern" "echo later bad && exit 1" SKIP_REGULAR_EXPRESSION later FAIL_REGULAR_EXPRESSION bad)
shell("skipped.code_zero" "true" SKIP_RETURN_CODE 0)
shell("failed.digit_class" "echo 12" PASS_REGULAR_EXPRESSION [[\d+]])
shell("passed.braces" "echo 'a{2}'" PASS_REGULAR_EXPRESSION "^a{2}")
shell("failed.end_before_newline" "echo done" PASS_REGULAR_EXPRESSION "done$")
shell("passed.dot_spans_lines" "echo a && echo b" PASS_REGULAR_EXPRESSION "^a.b.$")
shell("failed.last_line_unended" "printf ERROR" FAIL_REGULAR_EXPRESSION "ERROR\n")
shell("failed.crlf" [[printf 'ERROR\r\n']] FAIL_REGULAR_EXPRESSION "ERROR\n")
shell("failed.invalid_pattern" "echo aa" PASS_REGULAR_EXPRESSION "a+?")

shell("passed.environment" [[test "$A/$B/${GONE-unset}" = 'x y/$HOME=1/unset']]
  ENVIRONMENT [[A=x y;B=$HOME=1]] ENVIRONMENT_MODIFICATION "GONE=unset:")
shell("passed.modified_own" [[test "$A/$B/$C" = '<1>/0:1:2/1']]
  ENVIRONMENT "A=1;B=1;C=1" ENVIRONMENT_MODIFICATION
  "A=string_prepend:<;A=string_append:>;B=path_list_prepend:0;B=path_list_append:2;C=set:2;C=reset:")
shell("passed.modified_inherited" [[test "$INHERITED/$ABSENT/$GONE" = 'a:mid:z/one:two/here']]
  ENVIRONMENT_MODIFICATION
  "INHERITED=path_list_prepend:a;INHERITED=path_list_append:z;ABSENT=path_list_prepend:one;ABSENT=path_list_append:two;GONE=unset:;GONE=reset:")
shell("passed.cmake_list" [[test "$(printenv L | tr '\073' ,)" = a,b,c]]
  ENVIRONMENT_MODIFICATION "L=cmake_list_append:b;L=cmake_list_prepend:a;L=cmake_list_append:c")
shell("not_run.bad_modification" "true" ENVIRONMENT_MODIFICATION "A=shout:1")

shell("passed.working_directory" "test -f CMakeLists.txt" WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}")
shell("passed.relative_directory" "test -f marker" WORKING_DIRECTORY sub)
shell("not_run.working_directory" "true" WORKING_DIRECTORY "${CMAKE_BINARY_DIR}/nowhere")
shell("passed.required_files" "true" REQUIRED_FILES "CMakeCache.txt;${CMAKE_CURRENT_LIST_FILE}")
shell("not_run.required_files" "false" REQUIRED_FILES absent WILL_FAIL ON)
add_test(NAME not_run.program COMMAND "${CMAKE_BINARY_DIR}/never_built" --flag)
set_tests_properties(not_run.program PROPERTIES WILL_FAIL ON)

shell("passed.after_failure" "rm first" DEPENDS "failed.first;no_such_test")
shell("failed.first" "touch first && false")
shell("passed.cleanup" "rm database used" FIXTURES_CLEANUP db)
shell("passed.user" "test -f database && touch used" FIXTURES_REQUIRED db RESOURCE_LOCK db)
shell("passed.setup" "touch database" FIXTURES_SETUP "db;other" RESOURCE_LOCK db)
shell("passed.other_user" "true" FIXTURES_REQUIRED other DEPENDS passed.cleanup)
shell("failed.setup" "false" FIXTURES_SETUP broken)
shell("not_run.blocked" "true" FIXTURES_REQUIRED broken)
shell("passed.cleanup_after_broken" "true" FIXTURES_CLEANUP broken)
shell("passed.only_cleanup" "rm litter" FIXTURES_CLEANUP untidy)
shell("failed.litterer" "touch litter && false" FIXTURES_REQUIRED "untidy;undefined")
shell("skipped.setup" "exit 77" FIXTURES_SETUP optional SKIP_RETURN_CODE 77)
shell("skipped.disabled_setup" "false" FIXTURES_SETUP optional DISABLED ON)
shell("passed.despite_skipped_setups" "true" FIXTURES_REQUIRED optional)

# These rely on running one at a time, in this order.
shell("passed.writer" "sleep 0.1 && touch note")
shell("passed.reader" "rm note")

shell("passed.late_writer" "touch late" DEPENDS passed.listed_last)
shell("passed.late_reader" "rm late")
shell("passed.listed_last" "true")

# A server, tied to its client by order alone.
shell("passed.server" [[sleep 60 >/dev/null 2>&1 & echo $! > server]])
shell("passed.client" [[kill $(cat server)]] DEPENDS passed.server)

shell("passed.locale" [[test -z "$LC_CTYPE"]])

shell("passed.Suite::case[1] <é> *" "true")
shell("passed.after_odd_name" "true" DEPENDS "passed.Suite::case[1] <é> *")
add_test(NAME passed.arguments
  COMMAND sh -c [[test "$#|$1|$2|$3|$4|$5|$6" = '6|${out}|$$|010|null|a: b #c|1.10']]
          sh [[${out}]] $$ 010 null "a: b #c" 1.10)

foreach(size 1 8 64)
  foreach(mode fast exact)
    add_test(NAME passed.grid_${mode}_${size} COMMAND "${CMAKE_COMMAND}" -E echo --size ${size} --mode=${mode})
  endforeach()
endforeach()

shell("passed.not_carried" "true"
  ATTACHED_FILES CMakeCache.txt ATTACHED_FILES_ON_FAIL CMakeCache.txt MEASUREMENT speed=1
  PROCESSOR_AFFINITY ON RESOURCE_GROUPS "gpus:1" RESOURCE_ERROR_ACTION SKIP TIMEOUT_AFTER_MATCH "5;never"
  TIMEOUT_SIGNAL_NAME SIGINT TIMEOUT_SIGNAL_GRACE_PERIOD 2 FIXTURE_REPEAT_MODE EACH_TEST_SEPARATELY
  OUR_OWN_PROPERTY 1)
shell("skipped.generates_resources" "true"
  GENERATED_RESOURCE_SPEC_FILE "${CMAKE_BINARY_DIR}/resources.json" FIXTURES_SETUP resources DISABLED ON)
set_property(TEST passed.not_carried PROPERTY FIXTURES_REQUIRED resources)
add_test(NAME passed.other_configuration COMMAND true CONFIGURATIONS Long)

add_subdirectory(sub)
