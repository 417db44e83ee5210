# Only verve-roce links this, so the library alone needs neither libmnl nor jansson.
if(VERVE_APPS)
    pkg_check_modules(MNL REQUIRED IMPORTED_TARGET GLOBAL libmnl)
    pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
    verve_layer(host USES verve_config verve_verbs PkgConfig::MNL PkgConfig::JANSSON)
endif()
