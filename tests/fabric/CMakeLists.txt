foreach(name caller load)
    add_executable(fabric-${name} ${name}.c)
    target_link_libraries(fabric-${name} PRIVATE verve::verve)
    set_target_properties(fabric-${name} PROPERTIES
                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()

if(TARGET verve-bench)
    verve_lab_test(fabric ${CMAKE_CURRENT_SOURCE_DIR}/in-lab $<TARGET_FILE_DIR:verve-bench>
                   $<TARGET_FILE:fabric-caller> $<TARGET_FILE:fabric-load>)
endif()
