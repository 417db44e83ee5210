verve_add_subdirectories(.)
