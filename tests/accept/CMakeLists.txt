if(NOT TARGET verve-accept)
    return()
endif()
set(bin $<TARGET_FILE_DIR:verve-accept>)

add_test(NAME accept COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${bin})
set_tests_properties(accept PROPERTIES LABELS native TIMEOUT 300)

verve_lab_test(accept ${CMAKE_CURRENT_SOURCE_DIR}/two-guests ${bin})
