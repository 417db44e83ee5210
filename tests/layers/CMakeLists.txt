add_test(NAME layers-can-fail COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check)
set_tests_properties(layers-can-fail PROPERTIES LABELS native TIMEOUT 120)

add_test(NAME layers COMMAND ${CMAKE_COMMAND} -E env VERVE_BUILD=${PROJECT_BINARY_DIR}
                             ${PROJECT_SOURCE_DIR}/scripts/check-layers)
set_tests_properties(layers PROPERTIES LABELS native TIMEOUT 120)
