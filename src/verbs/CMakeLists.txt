pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)
verve_layer(verbs USES verve_config verve_memory PkgConfig::IBVERBS)
