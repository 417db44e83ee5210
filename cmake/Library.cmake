# libverve.so (verve::verve) and libverve.a (verve::verve_static). Both are made from one set of
# objects, compiled from the layers' sources so that link-time optimisation can cross the layers.
set(VERVE_LAYERS base memory crypto transport udp shm verbs config control rpc)
set(VERVE_SYMBOL_MAP ${CMAKE_CURRENT_LIST_DIR}/verve.map)
set(VERVE_SOVERSION 0)

pkg_check_modules(VERVE_NEEDS REQUIRED libibverbs numa libssl libcrypto)
# Plain names, so that the installed package files hold no path of the build machine.
set(VERVE_LINK_FLAGS ${VERVE_NEEDS_LDFLAGS} -lm -ldl -pthread)

if(VERVE_IPSEC_MB)
    list(PREPEND VERVE_LINK_FLAGS -lIPSec_MB)
endif()

if(VERVE_SANITIZE) # Nothing is optimised across the layers, so their own objects serve.
    list(TRANSFORM VERVE_LAYERS PREPEND verve_ OUTPUT_VARIABLE object_targets)
else()
    set(object_targets verve_objects)
    add_library(verve_objects OBJECT)
    # Editors and clang-tidy should see each source once, as its layer compiles it.
    set_target_properties(verve_objects PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    target_include_directories(verve_objects PRIVATE include src)
    target_include_directories(verve_objects SYSTEM PRIVATE ${VERVE_NEEDS_INCLUDE_DIRS})
    foreach(layer IN LISTS VERVE_LAYERS)
        target_sources(verve_objects PRIVATE $<TARGET_PROPERTY:verve_${layer},SOURCES>)
        target_compile_definitions(verve_objects PRIVATE
                                   $<TARGET_PROPERTY:verve_${layer},COMPILE_DEFINITIONS>)
    endforeach()
    # Each of these passes costs the fast path, whose loops are short, more than it saves.
    target_compile_options(verve_objects PRIVATE
                           $<$<C_COMPILER_ID:GNU>:-fno-tree-slp-vectorize -fno-ivopts>)
endif()
list(TRANSFORM object_targets REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)

add_library(verve SHARED ${objects})
target_link_libraries(verve PRIVATE ${VERVE_LINK_FLAGS})
target_link_options(verve PRIVATE LINKER:--version-script=${VERVE_SYMBOL_MAP}
                                  LINKER:-Bsymbolic-functions LINKER:-z,relro,-z,now)
if(NOT VERVE_SANITIZE) # Clang leaves the sanitizers' symbols to the program.
    target_link_options(verve PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(verve PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${VERVE_SOVERSION}
                                       LINK_DEPENDS ${VERVE_SYMBOL_MAP})

include(CheckIPOSupported)
if(VERVE_LTO AND NOT VERVE_SANITIZE)
    check_ipo_supported(RESULT lto_works LANGUAGES C)
endif()
set(merge_flags "")
if(lto_works)
    set_target_properties(verve_objects verve PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
    # The archive must hold machine code: objcopy cannot edit a compiler's intermediate form.
    set(merge_flags ${CMAKE_C_COMPILE_OPTIONS_IPO})
    if(CMAKE_C_COMPILER_ID STREQUAL GNU)
        list(APPEND merge_flags -flinker-output=nolto-rel)
    endif()
endif()

# The archive holds one merged object in which only the API is global, so that names such as
# log_write cannot clash with an application's.
set(merged ${PROJECT_BINARY_DIR}/verve.o)
file(STRINGS ${VERVE_SYMBOL_MAP} exported REGEX "^ +verve_")
string(REGEX MATCHALL "verve_[a-z0-9_]+" exported "${exported}")
list(TRANSFORM exported PREPEND --keep-global-symbol=)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${VERVE_SYMBOL_MAP})
separate_arguments(user_flags UNIX_COMMAND "${CMAKE_C_FLAGS}")
list(FILTER user_flags INCLUDE REGEX "^-(m|g|-target|ffile-prefix-map)")
add_custom_command(OUTPUT ${merged}
    COMMAND ${CMAKE_C_COMPILER} ${user_flags} ${merge_flags} -r -nostdlib -o ${merged}
            ${objects}
    COMMAND ${CMAKE_OBJCOPY} ${exported} ${merged}
    DEPENDS ${object_targets} ${objects}
    COMMENT "Merging the objects of libverve.a"
    COMMAND_EXPAND_LISTS VERBATIM)

add_library(verve_static STATIC ${merged})
target_link_libraries(verve_static INTERFACE ${VERVE_LINK_FLAGS})
set_target_properties(verve_static PROPERTIES OUTPUT_NAME verve LINKER_LANGUAGE C
                                              ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

foreach(library verve verve_static)
    target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    add_library(verve::${library} ALIAS ${library})
endforeach()
