if(NOT VERVE_FAKE_NIC)
    return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(fake-nic SHARED ${sources})
target_link_libraries(fake-nic PRIVATE simnic_objects)
target_link_options(fake-nic PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                     LINKER:-z,now)
set_target_properties(fake-nic PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

verve_add_subdirectories(.)
