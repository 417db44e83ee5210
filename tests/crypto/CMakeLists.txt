verve_test(crypto USES verve_crypto)

# The same cases on intel-ipsec-mb. One of them checks its records against OpenSSL's.
find_library(IPSEC_MB IPSec_MB)
if(IPSEC_MB)
    get_target_property(sources verve_crypto SOURCES)
    verve_test(crypto-ipsec-mb USES verve_base crypto ${IPSEC_MB}
               SOURCES aead.c hkdf.c records.c ${sources})
    target_compile_definitions(test-crypto-ipsec-mb PRIVATE VERVE_IPSEC_MB)
else()
    add_test(NAME crypto-ipsec-mb COMMAND sh -c "echo 'libipsec-mb-dev is not installed'; exit 77")
    set_tests_properties(crypto-ipsec-mb PROPERTIES LABELS native SKIP_RETURN_CODE 77)
endif()
