add_executable(bench-sim main.c)
target_link_libraries(bench-sim PRIVATE protocol_sim)
set_target_properties(bench-sim PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
