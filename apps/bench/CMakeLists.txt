pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

# What verve-accept uses too.
set(basics console.c stop.c units.c values.c)
add_library(verve_bench_basics STATIC ${basics})
target_link_libraries(verve_bench_basics PUBLIC verve_app_common verve_base PkgConfig::JANSSON m)

# The rest but main(), for the tests.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
list(REMOVE_ITEM sources main.c ${basics})
add_library(verve_bench STATIC ${sources})
target_link_libraries(verve_bench PUBLIC verve_bench_basics Threads::Threads ${CMAKE_DL_LIBS})
include(Usage.cmake)
verve_usage(verve_bench verve-bench.1)

add_executable(verve-bench main.c)
target_link_libraries(verve-bench PRIVATE verve_bench verve::verve)
