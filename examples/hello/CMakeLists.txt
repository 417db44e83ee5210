foreach(name server client)
    add_executable(hello-${name} ${name}.c)
    target_link_libraries(hello-${name} PRIVATE verve::verve)
endforeach()
