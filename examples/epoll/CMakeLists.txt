add_executable(epoll-service service.c)
target_link_libraries(epoll-service PRIVATE verve::verve)
