if(NOT TARGET verve-roce)
    return()
endif()

# The whole of verve-roce, with sim/kernel.c in place of src/host/kernel.c.
add_executable(verve-roce-sim sim/kernel.c sim/link.c)
target_link_libraries(verve-roce-sim PRIVATE verve_roce_app)

# It goes into programs that are built without sanitizers.
add_library(dcb-preload MODULE sim/preload.c sim/link.c)
target_link_libraries(dcb-preload PRIVATE PkgConfig::MNL)
target_compile_options(dcb-preload PRIVATE -fno-sanitize=all)
target_link_options(dcb-preload PRIVATE -fno-sanitize=all)
set_target_properties(verve-roce-sim dcb-preload PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The simulated host, for these tests and those of apps/roce.
add_library(simulated_host OBJECT fixture.c sim/kernel.c sim/link.c)
target_link_libraries(simulated_host PUBLIC verve_host PkgConfig::CRITERION)
target_compile_definitions(simulated_host PUBLIC SIM_TOOLS="${CMAKE_CURRENT_SOURCE_DIR}/sim"
                                                 SIM_PROGRAM="$<TARGET_FILE:verve-roce-sim>")
add_dependencies(simulated_host verve-roce-sim)

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX /fixture.c$)
verve_test(host USES simulated_host SOURCES ${sources})
