pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

# Everything but main(), for the tests and for verve-accept.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(verve_bench STATIC ${sources})
target_link_libraries(verve_bench PUBLIC verve_app_common PkgConfig::JANSSON Threads::Threads m)

if(NOT TARGET verve_rpc)
    return()
endif()
add_executable(verve-bench main.c)
target_link_libraries(verve-bench PRIVATE verve_bench verve::verve)
