if(NOT VERVE_FAKE_NIC)
    return()
endif()

pkg_check_modules(MLX5 REQUIRED IMPORTED_TARGET libmlx5)
file(GLOB sources CONFIGURE_DEPENDS *.c)
verve_test(mlx5 USES fake-nic verve_udp verve_verbs PkgConfig::MLX5
                SOURCES ${sources} ../../link/harness.c)
target_compile_definitions(test-mlx5 PRIVATE SIMULATED_NIC)
set_tests_properties(mlx5 PROPERTIES ENVIRONMENT
                     LSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/fake-nic/provider-leaks)
