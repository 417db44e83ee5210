# Made-up ports and sysfs trees, which the tests of verve-info share.
add_library(made_up_host STATIC made_up.c)
target_include_directories(made_up_host PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(made_up_host PUBLIC verve_verbs PkgConfig::CRITERION)

verve_test(select USES made_up_host SOURCES choose_address.c choose_port.c distance.c
                                            survey_netdev.c)

verve_test_program(select-lab USES verve_verbs SOURCES select.c)
verve_lab_test(select ${CMAKE_CURRENT_SOURCE_DIR}/in-lab $<TARGET_FILE:test-select-lab>
               $<TARGET_FILE:test-base>)

verve_test(rails USES verve_udp verve_verbs simnic SOURCES rails.c ../../link/harness.c)
target_link_options(test-rails PRIVATE LINKER:--wrap=getrlimit)
set_tests_properties(rails PROPERTIES ENVIRONMENT LINK_TRANSPORT=ud)
