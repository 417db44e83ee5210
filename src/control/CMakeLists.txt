pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
verve_layer(control USES verve_base PkgConfig::SODIUM)
