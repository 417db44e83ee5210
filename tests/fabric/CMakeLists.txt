add_executable(fabric-caller caller.c)
target_link_libraries(fabric-caller PRIVATE verve::verve)
set_target_properties(fabric-caller PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

if(TARGET verve-bench)
    verve_lab_test(fabric ${PROJECT_SOURCE_DIR}/scripts/lab --two --timeout 580
                   ${CMAKE_CURRENT_SOURCE_DIR}/two-guests $<TARGET_FILE_DIR:verve-bench>
                   $<TARGET_FILE:fabric-caller>)
endif()
