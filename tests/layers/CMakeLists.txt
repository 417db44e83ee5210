add_test(NAME layers-can-fail COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check)
set_tests_properties(layers-can-fail PROPERTIES LABELS native TIMEOUT 120)
