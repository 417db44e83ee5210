file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
verve_test(transport USES protocol_sim SOURCES ${sources})
