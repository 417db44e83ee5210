pkg_check_modules(INIH REQUIRED IMPORTED_TARGET inih)
verve_layer(config USES verve_memory PkgConfig::INIH)
