set(check ${CMAKE_CURRENT_SOURCE_DIR}/check)

add_test(NAME scripts COMMAND ${check} refusals)
set_tests_properties(scripts PROPERTIES LABELS native TIMEOUT 60)

verve_lab_test(one-guest ${check} one_guest)
verve_lab_test(ending ${check} ending)
set_tests_properties(lab-ending PROPERTIES RUN_SERIAL OFF)
verve_lab_test(two-guests ${check} two_guests)
