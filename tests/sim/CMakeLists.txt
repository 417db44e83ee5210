add_library(protocol_sim STATIC events.c network.c bulk_qp.c nodes.c schedule.c traffic.c)
target_include_directories(protocol_sim PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(protocol_sim PUBLIC verve_transport)
