if(NOT TARGET verve-bench)
    return()
endif()
set(bin $<TARGET_FILE_DIR:verve-bench>)

verve_test(bench USES verve_bench verve::verve)

# The scripts find it at BIN/../tests/cuda.
add_library(stand-in-cuda MODULE cuda/libcuda.c)
target_compile_options(stand-in-cuda PRIVATE -Wno-missing-prototypes -fvisibility=default)
set_target_properties(stand-in-cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/cuda)
verve_test(bench-gpu USES verve_bench verve::verve simnic SOURCES cuda/gpu.c rig.c)
set_tests_properties(bench-gpu PROPERTIES
                     ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:stand-in-cuda>)

add_test(NAME bench-commands COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${bin})
set_tests_properties(bench-commands PROPERTIES LABELS native TIMEOUT 300)

verve_lab_test(bench ${PROJECT_SOURCE_DIR}/scripts/lab --user ${CMAKE_CURRENT_SOURCE_DIR}/soft-roce
               ${bin})
