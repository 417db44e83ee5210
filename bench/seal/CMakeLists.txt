add_executable(bench-seal main.c ../scale/crowd.c)
target_include_directories(bench-seal PRIVATE ../scale)
target_link_libraries(bench-seal PRIVATE verve::verve verve_crypto)
set_target_properties(bench-seal PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
