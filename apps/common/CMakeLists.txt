# It needs only verve.h. Each app names the library that it links after this target.
add_library(verve_app_common STATIC app.c metrics.c ranges.c)
target_include_directories(verve_app_common PUBLIC ${PROJECT_SOURCE_DIR}/apps
                                                   ${PROJECT_SOURCE_DIR}/include)
