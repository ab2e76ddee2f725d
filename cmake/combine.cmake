# Sets `result` to a few generated sources that hold those of one folder, at most `batch` in each.
# A test file spends most of its compile time on the same headers and templates as its neighbours.
#
# Unlike CMake's UNITY_BUILD, this puts each file in a namespace of its own, so that files may use
# the same names. A file that cannot be put there has the line "// build: alone".
function(tinytensor_combine result name batch)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(units "")
  set(numbers "")
  set(count 0)
  foreach(source IN LISTS ARGN)
    file(STRINGS ${source} alone REGEX "^// build: alone")
    if(alone)
      list(APPEND units ${source})
      continue()
    endif()
    math(EXPR unit "${count} / ${batch}")
    math(EXPR count "${count} + 1")
    list(APPEND numbers ${unit})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET source STEM stem)

    # The headers come first, outside the namespaces.
    file(STRINGS ${source} includes REGEX "^#include ")
    list(JOIN includes "\n" includes)
    string(APPEND head_${unit} "${includes}\n")

    # A file that reopens a namespace of its headers must still see their names.
    file(STRINGS ${source} reopened REGEX "^namespace [a-z_]+ {$")
    list(TRANSFORM reopened REPLACE "namespace ([a-z_]+) {" "\\1")
    foreach(inner IN LISTS reopened)
      string(APPEND body_${unit} "namespace ${inner} {}\n"
             "namespace file_${stem}::${inner} { using namespace ::${inner}; }\n")
    endforeach()
    string(APPEND body_${unit} "namespace file_${stem} {\n#include \"${source}\"\n}\n")
  endforeach()

  list(REMOVE_DUPLICATES numbers)
  foreach(unit IN LISTS numbers)
    set(file ${CMAKE_CURRENT_BINARY_DIR}/${name}_${unit}.cpp)
    file(CONFIGURE OUTPUT ${file} CONTENT "${head_${unit}}${body_${unit}}" @ONLY)
    set_property(SOURCE ${file} PROPERTY INCLUDE_DIRECTORIES ${folder})
    # GCC takes an included source for a header, where an anonymous namespace would be a mistake.
    set_property(SOURCE ${file} PROPERTY COMPILE_OPTIONS
                 $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
    list(APPEND units ${file})
  endforeach()
  set(${result} ${units} PARENT_SCOPE)
endfunction()
