if(NOT TARGET kv-server)
    return()
endif()
set(check ${CMAKE_CURRENT_SOURCE_DIR}/check $<TARGET_FILE_DIR:kv-server>)

add_test(NAME examples COMMAND ${check} udp)
set_tests_properties(examples PROPERTIES LABELS native TIMEOUT 300)
verve_lab_test(examples ${PROJECT_SOURCE_DIR}/scripts/lab --user ${check} rc ud)
