pkg_check_modules(NUMA REQUIRED IMPORTED_TARGET numa)
verve_layer(memory USES verve_base PkgConfig::NUMA)
