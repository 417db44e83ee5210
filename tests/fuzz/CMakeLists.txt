# Only scripts/fuzz builds these: they need clang, and a library instrumented for libFuzzer.
set(uses_packets protocol_sim)
set(uses_handshake verve_control)
set(uses_config verve_config)
set(uses_ring verve_shm)
add_library(fuzz_tuning OBJECT EXCLUDE_FROM_ALL tuning.c)
target_compile_options(fuzz_tuning PRIVATE -fno-sanitize=all -Wno-missing-prototypes)
target_link_options(fuzz_tuning INTERFACE LINKER:--wrap=__sanitizer_cov_trace_const_cmp1
                                          LINKER:--wrap=__sanitizer_cov_trace_const_cmp8)
foreach(name packets handshake config ring)
    add_executable(fuzz-${name} EXCLUDE_FROM_ALL ${name}.c)
    target_link_libraries(fuzz-${name} PRIVATE ${uses_${name}} fuzz_tuning)
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endforeach()
# Edits of a few bytes find the protocol's values without tracing its comparisons, which is slow.
if(CMAKE_C_FLAGS MATCHES fuzzer-no-link)
    set(untraced -fno-sanitize-coverage=trace-cmp,indirect-calls)
    target_compile_options(verve_transport PRIVATE ${untraced})
    set_source_files_properties(${PROJECT_SOURCE_DIR}/src/base/timer_wheel.c
                                TARGET_DIRECTORY verve_base PROPERTIES COMPILE_OPTIONS ${untraced})
endif()
target_sources(fuzz-handshake PRIVATE ../control/pki.c)
target_include_directories(fuzz-handshake PRIVATE ${PROJECT_SOURCE_DIR}/tests)
