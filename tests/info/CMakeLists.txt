if(NOT VERVE_APPS)
    return()
endif()

verve_test(info USES verve_info made_up_host SOURCES card.c counters.c health.c report.c rig.c)
target_link_options(test-info PRIVATE LINKER:--wrap=ioctl)

verve_test(info-self-test USES verve_info simnic SOURCES self_test.c)

add_test(NAME info-command COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/command $<TARGET_FILE:verve-info>)
set_tests_properties(info-command PROPERTIES LABELS native TIMEOUT 60)

verve_small_lab_test(info ${CMAKE_CURRENT_SOURCE_DIR}/inside $<TARGET_FILE:verve-info>)
