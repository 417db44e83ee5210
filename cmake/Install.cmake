# What `cmake --install` lays down, and the .deb that `cpack` makes of it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS verve verve_static EXPORT verve INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/verve.h TYPE INCLUDE)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY config/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)

# The package files and the apps find the prefix from where they are, so it can be moved.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/verve)
install(EXPORT verve NAMESPACE verve:: FILE verveConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(verveConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/verveConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN VERVE_LINK_FLAGS " " private_libraries)
configure_file(cmake/verve.pc.in verve.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/verve.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Installs the executables that FOLDER defines.
function(verve_install_apps folder)
    file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
    foreach(target IN LISTS targets)
        get_target_property(type ${target} TYPE)
        if(type STREQUAL EXECUTABLE)
            set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/${lib_from_bin})
            install(TARGETS ${target})
        endif()
    endforeach()
endfunction()

get_directory_property(app_folders SUBDIRECTORIES)
list(FILTER app_folders INCLUDE REGEX "/apps/[^/]+$")
foreach(folder IN LISTS app_folders)
    verve_install_apps(${folder})
endforeach()

file(GLOB manuals CONFIGURE_DEPENDS man/*.[1-8])
foreach(manual IN LISTS manuals)
    string(REGEX MATCH ".$" section ${manual})
    install(FILES ${manual} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endforeach()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Verve authors")
set(CPACK_PACKAGE_DESCRIPTION
    "A C library for remote procedure calls over RoCE, InfiniBand and UDP, with
its header and its tools for benchmarks and host set-up.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# libibverbs loads its drivers at run time, where dpkg-shlibdeps cannot see them.
set(CPACK_DEBIAN_PACKAGE_DEPENDS ibverbs-providers)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS rdma-core)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
    "libibverbs-dev, libnuma-dev, libsodium-dev, perftest, mstflint, gnuplot-nox, openssh-client")
include(CPack)
