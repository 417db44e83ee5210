pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

# Everything but main(), for the tests.
add_library(verve_info STATIC card.c checks.c counters.c ethtool.c gpu.c health.c loopback.c pcie.c
                              print.c prometheus.c report.c self_test.c)
target_include_directories(verve_info PUBLIC ${PROJECT_SOURCE_DIR}/apps)
target_link_libraries(verve_info PUBLIC verve_app_common verve_rpc PkgConfig::JANSSON)

add_executable(verve-info main.c)
target_link_libraries(verve-info PRIVATE verve_info)
