if(NOT TARGET verve-bench)
    return()
endif()
set(bin $<TARGET_FILE_DIR:verve-bench>)

verve_test(bench USES verve_bench verve::verve)

add_test(NAME bench-commands COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${bin})
set_tests_properties(bench-commands PROPERTIES LABELS native TIMEOUT 300)

verve_lab_test(bench ${PROJECT_SOURCE_DIR}/scripts/lab --user ${CMAKE_CURRENT_SOURCE_DIR}/soft-roce
               ${bin})
