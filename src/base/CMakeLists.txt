verve_layer(base USES Threads::Threads ${CMAKE_DL_LIBS})
