add_executable(wireshark-traffic traffic.c)
target_link_libraries(wireshark-traffic PRIVATE verve::verve)
set_target_properties(wireshark-traffic PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_test(NAME wireshark-names COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/names)
set_tests_properties(wireshark-names PROPERTIES LABELS native TIMEOUT 60)
verve_lab_test(wireshark ${CMAKE_CURRENT_SOURCE_DIR}/check $<TARGET_FILE:wireshark-traffic>)
