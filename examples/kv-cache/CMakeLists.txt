foreach(name prefill decode)
    add_executable(kv-cache-${name} ${name}.c)
    target_link_libraries(kv-cache-${name} PRIVATE verve::verve)
endforeach()
