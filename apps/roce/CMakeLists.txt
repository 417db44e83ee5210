file(GLOB sources CONFIGURE_DEPENDS *.c)

# The tests link the same objects against a simulated kernel.
add_library(verve_roce_app OBJECT ${sources})
target_link_libraries(verve_roce_app PUBLIC verve_app_common verve_host)

add_executable(verve-roce)
target_link_libraries(verve-roce PRIVATE verve_roce_app)
