cmake_minimum_required(VERSION 3.18)
project(consumer C)

if(VERVE_URL)
    include(FetchContent)
    FetchContent_Declare(verve GIT_REPOSITORY ${VERVE_URL} GIT_TAG main)
    FetchContent_MakeAvailable(verve)
else()
    find_package(verve 0.1 REQUIRED)
endif()

add_executable(shared consumer.c)
target_link_libraries(shared PRIVATE verve::verve)

add_executable(static consumer.c)
target_link_libraries(static PRIVATE verve::verve_static)
