find_program(PROTOC_C protoc-c)
pkg_check_modules(PROTOBUF_C QUIET IMPORTED_TARGET libprotobuf-c)
if(NOT PROTOC_C OR NOT PROTOBUF_C_FOUND OR CMAKE_CROSSCOMPILING)
    message(STATUS "No protobuf-c, so no protobuf-greeter")
    return()
endif()

# Now and not at build time, so that editors and linters find the header.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS greeter.proto)
execute_process(COMMAND ${PROTOC_C} --c_out=${CMAKE_CURRENT_BINARY_DIR} greeter.proto
                WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/greeter.pb-c.c PROPERTIES COMPILE_OPTIONS -w)

add_executable(protobuf-greeter greeter.c ${CMAKE_CURRENT_BINARY_DIR}/greeter.pb-c.c)
target_include_directories(protobuf-greeter SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(protobuf-greeter PRIVATE verve::verve PkgConfig::PROTOBUF_C)
