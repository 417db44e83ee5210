verve_test(config USES verve_config
           SOURCES config.c file.c keys.c layer.c lists.c names.c numbers.c rails.c rig.c
                   transports.c)
target_compile_definitions(test-config PRIVATE EXAMPLES="${PROJECT_SOURCE_DIR}/config")

add_executable(key-reference reference.c)
target_link_libraries(key-reference PRIVATE verve_config)
set_target_properties(key-reference PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

set(reference ${CMAKE_CURRENT_SOURCE_DIR}/reference $<TARGET_FILE:key-reference>)
add_custom_target(update-reference COMMAND ${reference} --write DEPENDS key-reference)
add_test(NAME config-reference COMMAND ${reference})
set_tests_properties(config-reference PROPERTIES LABELS native TIMEOUT 60)
