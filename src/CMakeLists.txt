verve_add_subdirectories(.)
verve_add_subdirectories(rpc)
