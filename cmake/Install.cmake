# What `cmake --install` lays down, and the .deb that `cpack` makes of each component:
# library, headers and tools.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS verve verve_static EXPORT verve
        LIBRARY COMPONENT library NAMELINK_COMPONENT headers
        ARCHIVE COMPONENT headers
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/verve.h TYPE INCLUDE COMPONENT headers)
install(FILES LICENSE TYPE DOC RENAME copyright COMPONENT tools)
install(DIRECTORY config/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples COMPONENT tools)

# The package files and the apps find the prefix from where they are, so it can be moved.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/verve)
install(EXPORT verve NAMESPACE verve:: FILE verveConfig.cmake DESTINATION ${package_folder}
        COMPONENT headers)
write_basic_package_version_file(verveConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/verveConfigVersion.cmake DESTINATION ${package_folder}
        COMPONENT headers)

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN VERVE_LINK_FLAGS " " private_libraries)
configure_file(cmake/verve.pc.in verve.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/verve.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT headers)

# Installs the executables that FOLDER defines.
function(verve_install_apps folder)
    file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
    foreach(target IN LISTS targets)
        get_target_property(type ${target} TYPE)
        if(type STREQUAL EXECUTABLE)
            set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/${lib_from_bin})
            install(TARGETS ${target} COMPONENT tools)
        endif()
    endforeach()
endfunction()

get_directory_property(app_folders SUBDIRECTORIES)
list(FILTER app_folders INCLUDE REGEX "/apps/[^/]+$")
foreach(folder IN LISTS app_folders)
    verve_install_apps(${folder})
endforeach()

install(FILES wireshark/verve.lua DESTINATION ${CMAKE_INSTALL_DATADIR}/verve COMPONENT tools)

file(GLOB manuals CONFIGURE_DEPENDS man/*.[1-8])
foreach(manual IN LISTS manuals)
    string(REGEX MATCH ".$" section ${manual})
    install(FILES ${manual} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section} COMPONENT tools)
endforeach()

# verve_package(COMPONENT NAME SECTION SUMMARY)
macro(verve_package component name section summary)
    string(TOUPPER ${component} key)
    list(APPEND CPACK_COMPONENTS_ALL ${component})
    set(CPACK_DEBIAN_${key}_PACKAGE_NAME ${name})
    set(CPACK_DEBIAN_${key}_PACKAGE_SECTION ${section})
    set(CPACK_DEBIAN_${key}_DESCRIPTION "${summary}")
    install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/${name} RENAME copyright
            COMPONENT ${component} EXCLUDE_FROM_ALL)
endmacro()

verve_package(library libverve${VERVE_SOVERSION} libs
              "The shared library, for calls over RoCE, InfiniBand and UDP.")
# libibverbs loads its drivers at run time, where dpkg-shlibdeps cannot see them.
set(CPACK_DEBIAN_LIBRARY_PACKAGE_DEPENDS ibverbs-providers)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_RECOMMENDS rdma-core)

verve_package(headers libverve-dev libdevel
              "The header, the static library, and files for pkg-config and CMake.")
set(CPACK_COMPONENT_HEADERS_DEPENDS library)
set(CPACK_DEBIAN_HEADERS_PACKAGE_SUGGESTS "libibverbs-dev, libnuma-dev, libssl-dev")

if(VERVE_APPS)
    verve_package(tools verve-tools net "Tools to set up, test and measure hosts and fabrics.")
    set(CPACK_COMPONENT_TOOLS_DEPENDS library)
    set(CPACK_DEBIAN_TOOLS_PACKAGE_SUGGESTS "perftest, mstflint, gnuplot-nox, openssh-client")
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)
set(CPACK_PACKAGE_CONTACT "The Verve authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# The package verve holds the same files as these three together.
set(CPACK_DEBIAN_PACKAGE_CONFLICTS verve)
set(CPACK_DEBIAN_PACKAGE_REPLACES verve)
include(CPack)
