pkg_check_modules(NUMA REQUIRED IMPORTED_TARGET numa)
verve_layer(base USES Threads::Threads PkgConfig::NUMA)
