add_executable(bench-service main.c)
target_link_libraries(bench-service PRIVATE verve::verve verve_base Threads::Threads)
set_target_properties(bench-service PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
