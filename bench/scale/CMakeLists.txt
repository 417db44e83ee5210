add_executable(bench-scale crowd.c main.c)
target_link_libraries(bench-scale PRIVATE verve::verve verve_base)
set_target_properties(bench-scale PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
