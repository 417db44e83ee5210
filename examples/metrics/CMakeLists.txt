add_executable(metrics-server server.c)
target_link_libraries(metrics-server PRIVATE verve::verve)
