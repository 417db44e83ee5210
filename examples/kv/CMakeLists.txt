foreach(name server load)
    add_executable(kv-${name} ${name}.c)
    target_link_libraries(kv-${name} PRIVATE verve::verve Threads::Threads)
endforeach()
