add_library(ideal-nic MODULE nic.c)
add_library(slow-clock MODULE slow_clock.c)
target_compile_definitions(slow-clock PRIVATE SLOWDOWN=100)
add_executable(bench-echo echo.c workload.c)
target_link_libraries(bench-echo PRIVATE verve::verve_static ${CMAKE_DL_LIBS})
# Plain -flto, since clang-tidy refuses the flags that CMake would add.
if(lto_works AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    target_compile_options(bench-echo PRIVATE -flto)
    target_link_options(bench-echo PRIVATE -flto)
endif()
set_target_properties(ideal-nic slow-clock bench-echo PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
add_custom_target(bench-ideal DEPENDS ideal-nic slow-clock bench-echo)

if(VERVE_FAKE_NIC)
    add_library(ideal-mlx5 MODULE mlx5.c)
    # The fake NIC's own instructions slow the program further. eRPC refuses a counter that seems
    # to run at over 1,000 GHz.
    add_library(slower-clock MODULE slow_clock.c)
    target_compile_definitions(slower-clock PRIVATE SLOWDOWN=300)
    target_include_directories(ideal-mlx5 PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(ideal-mlx5 PRIVATE fake-nic)
    set_target_properties(ideal-mlx5 slower-clock PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
    add_dependencies(bench-ideal ideal-mlx5 slower-clock)
endif()

# The budgets hold for the build that users get.
if(CMAKE_BUILD_TYPE STREQUAL RelWithDebInfo AND VERVE_LTO AND NOT VERVE_SANITIZE
   AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    add_test(NAME instructions COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/budget ${PROJECT_BINARY_DIR})
    set_tests_properties(instructions PROPERTIES LABELS native TIMEOUT 300 RUN_SERIAL ON)
endif()
