add_library(ideal-nic MODULE nic.c)
add_executable(bench-echo echo.c)
target_link_libraries(bench-echo PRIVATE verve::verve_static)
set_target_properties(ideal-nic bench-echo PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

# The budgets hold for the build that users get.
if(CMAKE_BUILD_TYPE STREQUAL RelWithDebInfo AND VERVE_LTO AND NOT VERVE_SANITIZE
   AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    add_test(NAME instructions COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/budget ${PROJECT_BINARY_DIR})
    set_tests_properties(instructions PROPERTIES LABELS native TIMEOUT 300 RUN_SERIAL ON)
endif()
