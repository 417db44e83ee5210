add_executable(test-soak soak.c)
target_link_libraries(test-soak PRIVATE verve_rpc)
set_target_properties(test-soak PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME soak COMMAND test-soak 5)
set_tests_properties(soak PROPERTIES LABELS native TIMEOUT 300 RUN_SERIAL ON
                                     ENVIRONMENT VERVE_TRANSPORTS=udp)
