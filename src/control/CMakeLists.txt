pkg_check_modules(LIBSSL REQUIRED IMPORTED_TARGET libssl>=3)
verve_layer(control USES verve_crypto PkgConfig::LIBSSL)
