# Defines tinytensor::compiled from the sources in `folder`. Both the source tree and the installed
# package call this, so the library is always built in the user's tree, by the user's compiler with
# the user's flags, and only if a target links it.

# Optimised even in a debug build, where the kernels would otherwise be too slow to train with.
set(TINYTENSOR_COMPILED_FLAGS "-O2" CACHE STRING "More flags for building tinytensor::compiled")

function(tinytensor_add_compiled folder)
  if(TARGET tinytensor::compiled)
    return()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  add_library(tinytensor_compiled STATIC EXCLUDE_FROM_ALL ${sources})
  add_library(tinytensor::compiled ALIAS tinytensor_compiled)
  target_link_libraries(tinytensor_compiled PUBLIC tinytensor::tinytensor)
  target_compile_definitions(tinytensor_compiled PUBLIC TINYTENSOR_COMPILED)
  set_target_properties(tinytensor_compiled PROPERTIES
    POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF CXX_SCAN_FOR_MODULES OFF)

  # A user's warning flags are meant for the user's code.
  if(NOT CMAKE_PROJECT_NAME STREQUAL "tinytensor")
    target_compile_options(tinytensor_compiled PRIVATE -w)
  endif()
  # -fPIC alone would stop the library's functions from being inlined into one another.
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    target_compile_options(tinytensor_compiled PRIVATE -fno-semantic-interposition)
  endif()
  if(TINYTENSOR_COMPILED_FLAGS)
    target_compile_options(tinytensor_compiled PRIVATE "SHELL:${TINYTENSOR_COMPILED_FLAGS}")
  endif()
endfunction()
