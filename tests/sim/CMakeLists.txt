add_library(protocol_sim STATIC events.c network.c bulk_qp.c nodes.c rail_figures.c schedule.c
                               streams.c traffic.c)
target_include_directories(protocol_sim PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(protocol_sim PUBLIC verve_transport)

# Coverage of the simulator would guide the fuzzer nowhere, and costs most of its time.
if(CMAKE_C_FLAGS MATCHES fuzzer-no-link)
    target_compile_options(protocol_sim PRIVATE -fno-sanitize=fuzzer-no-link)
    set_source_files_properties(events.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
endif()
