if(NOT TARGET verve-accept)
    return()
endif()
set(bin $<TARGET_FILE_DIR:verve-accept>)

add_test(NAME accept COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${bin})

add_executable(accept-fabric fabric.c)
target_link_libraries(accept-fabric PRIVATE verve_bench_basics)
set_target_properties(accept-fabric PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME accept-cluster
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/cluster ${bin} $<TARGET_FILE:accept-fabric>)
set_tests_properties(accept accept-cluster PROPERTIES LABELS native TIMEOUT 300)

verve_lab_test(accept ${CMAKE_CURRENT_SOURCE_DIR}/two-guests ${bin})
