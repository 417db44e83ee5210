pkg_check_modules(LIBCRYPTO REQUIRED IMPORTED_TARGET libcrypto>=3)
verve_layer(crypto USES verve_base PkgConfig::LIBCRYPTO)
