file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(verve-accept ${sources})
target_link_libraries(verve-accept PRIVATE verve_bench_basics verve::verve)
