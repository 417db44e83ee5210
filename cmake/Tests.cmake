pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

add_library(test_hooks OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/sanitizers/hooks.c)
target_compile_options(test_hooks PRIVATE -Wno-missing-prototypes)
if(VERVE_SANITIZE MATCHES address)
    target_sources(test_hooks PRIVATE ${PROJECT_SOURCE_DIR}/tests/sanitizers/quiet_fork.c)
endif()
if(VERVE_SANITIZE MATCHES thread)
    target_compile_definitions(test_hooks PRIVATE VERVE_TSAN)
endif()

# verve_test_program(NAME USES target... [SOURCES file...]) builds BUILD/tests/test-NAME from the
# C files of the current folder, or from SOURCES.
function(verve_test_program name)
    cmake_parse_arguments(TEST "" "" "USES;SOURCES" ${ARGN})
    if(NOT TEST_SOURCES)
        file(GLOB TEST_SOURCES CONFIGURE_DEPENDS *.c)
    endif()
    add_executable(test-${name} ${TEST_SOURCES})
    target_include_directories(test-${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_link_libraries(test-${name} PRIVATE ${TEST_USES} PkgConfig::CRITERION test_hooks
                                               ${CMAKE_DL_LIBS})
    target_link_options(test-${name} PRIVATE LINKER:--export-dynamic-symbol=mbedtls_x509_crt_parse_file)
    # Criterion's Test() defines functions that have no prototype.
    target_compile_options(test-${name} PRIVATE -Wno-missing-prototypes)
    set_target_properties(test-${name} PROPERTIES
                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

# The same, and ctest runs it natively.
function(verve_test name)
    verve_test_program(${name} ${ARGN})
    add_test(NAME ${name} COMMAND test-${name})
    # The expression catches a report from a child process whose status no case looks at.
    set_tests_properties(${name} PROPERTIES LABELS native TIMEOUT 300
                                            FAIL_REGULAR_EXPRESSION "SUMMARY: [A-Za-z]+Sanitizer")
endfunction()

# verve_lab_test(NAME COMMAND...) is a test that boots Soft-RoCE guests. Exit 77 means skipped.
# It runs alone, since emulated CPUs that wait for each other are several times slower on shared
# cores.
function(verve_lab_test name)
    add_test(NAME lab-${name} COMMAND ${ARGN})
    set_tests_properties(lab-${name} PROPERTIES LABELS lab TIMEOUT 600 SKIP_RETURN_CODE 77
                                                RUN_SERIAL ON)
endfunction()

# verve_small_lab_test(NAME COMMAND...) runs the command in a guest with one CPU, beside other tests.
function(verve_small_lab_test name)
    verve_lab_test(${name} ${PROJECT_SOURCE_DIR}/scripts/lab --cpus 1 --timeout 580 ${ARGN})
    set_tests_properties(lab-${name} PROPERTIES RUN_SERIAL OFF)
endfunction()

# The fake NIC decodes x86-64 stores, in a signal handler whose work ThreadSanitizer forbids.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT VERVE_SANITIZE MATCHES thread)
    set(VERVE_FAKE_NIC ON)
endif()

# verve_fake_nic_test(NAME VARIABLE USES target... RUNS profile:transport...) links the cases of
# test-NAME-simulated with the fake NIC, and runs them with each transport in VARIABLE.
function(verve_fake_nic_test name variable)
    cmake_parse_arguments(FAKE "" "" "USES;RUNS" ${ARGN})
    if(NOT VERVE_FAKE_NIC)
        return()
    endif()
    verve_test_program(${name}-fake USES fake-nic ${FAKE_USES}
                       SOURCES $<TARGET_OBJECTS:test-${name}-simulated>)
    set_target_properties(test-${name}-fake PROPERTIES LINKER_LANGUAGE C)
    set(leaks ${PROJECT_SOURCE_DIR}/tests/fake-nic/provider-leaks)
    foreach(run IN LISTS FAKE_RUNS)
        string(REPLACE : - test ${name}-fake-${run})
        string(REPLACE : ";${variable}=" settings SIMNIC_PROFILE=${run})
        add_test(NAME ${test} COMMAND test-${name}-fake)
        set_tests_properties(${test} PROPERTIES LABELS native TIMEOUT 300
                             ENVIRONMENT "${settings};LSAN_OPTIONS=suppressions=${leaks}")
    endforeach()
endfunction()
