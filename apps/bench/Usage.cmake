# verve_usage(TARGET PAGE) gives TARGET a header usage.h, whose USAGE is the text of --help. It is the
# manual page from SYNOPSIS to the end of OPTIONS, so that each flag is described once. That part of
# the page keeps to .SH, .PP, .TP, .B and .br, and to lines that fit a terminal.
function(verve_usage target page)
    set(path ${PROJECT_SOURCE_DIR}/man/${page})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} text)
    string(REGEX REPLACE "^.*\n\\.SH SYNOPSIS\n(.*)\n\\.SH COMMON OPTIONS\n.*$" "\\1" text "${text}")
    string(REPLACE "\\-" "-" text "${text}")
    string(REGEX REPLACE "^\\.B ([^\n]*)\n" "Usage: \\1 " text "${text}")
    string(REGEX REPLACE "\n\\.br\n\\.B ([^\n]*)\n" "\n       \\1 " text "${text}")

    # Indent the lines below each tag, then the tags.
    set(before "")
    while(NOT text STREQUAL before)
        set(before "${text}")
        string(REGEX REPLACE "(\n\\.TP\n[^\n]*(\n [^\n]*)*)\n([^. ])" "\\1\n        \\3" text "${text}")
    endwhile()
    string(REGEX REPLACE "\n\\.TP\n\\.B " "\n  " text "${text}")
    string(REGEX REPLACE "\n\\.(SH|PP)[^\n]*" "\n" text "${text}")
    if(text MATCHES "\n\\.|\\\\")
        message(FATAL_ERROR "${page} has markup that --help cannot show")
    endif()

    string(REPLACE "\"" "\\\"" text "${text}")
    string(REPLACE "\n" "\\n\" \\\n\"" text "${text}")
    file(CONFIGURE OUTPUT usage.h CONTENT "#define USAGE \\\n\"@text@\\n\"\n" @ONLY)
    target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
