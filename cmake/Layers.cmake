# verve_layer(NAME [USES target...]) makes the static library verve_NAME from the C files of the
# current folder and those below it. A layer's tests link only that target, so a call to a layer
# that it does not use fails to link.
function(verve_layer name)
    cmake_parse_arguments(LAYER "" "" "USES" ${ARGN})
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
    add_library(verve_${name} STATIC ${sources})
    target_include_directories(verve_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                    ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(verve_${name} PUBLIC ${LAYER_USES})
endfunction()

# Adds each folder directly below PARENT that has a CMakeLists.txt.
function(verve_add_subdirectories parent)
    file(GLOB lists CONFIGURE_DEPENDS ${parent}/*/CMakeLists.txt)
    foreach(list IN LISTS lists)
        get_filename_component(folder ${list} DIRECTORY)
        add_subdirectory(${folder})
    endforeach()
endfunction()
