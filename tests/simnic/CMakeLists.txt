pkg_check_modules(SIMNIC_VERBS REQUIRED IMPORTED_TARGET libibverbs)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(simnic_objects OBJECT ${sources})
target_include_directories(simnic_objects PUBLIC ${PROJECT_SOURCE_DIR}/tests
                                                 ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(simnic_objects PUBLIC Threads::Threads PkgConfig::SIMNIC_VERBS)

# The objects go into the program itself, so they win over libibverbs in any link order. The real
# library still supplies the functions that only turn numbers into text.
add_library(simnic INTERFACE)
target_sources(simnic INTERFACE $<TARGET_OBJECTS:simnic_objects>)
target_link_libraries(simnic INTERFACE simnic_objects)

# For LD_PRELOAD: BUILD/lib/libsimnic-preload.so.
add_library(simnic-preload MODULE)
target_link_libraries(simnic-preload PRIVATE simnic_objects)

verve_add_subdirectories(.)
