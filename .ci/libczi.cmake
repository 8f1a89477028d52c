# pylibCZIrw has no wheel for Python 3.14, and its build clones its libraries. This takes Debian's instead,
# leaves out the reading of URLs, and skips the optimiser to save time.
set(LIBCZI_BUILD_PREFER_EXTERNALPACKAGE_ZSTD ON CACHE BOOL "" FORCE)
set(LIBCZI_BUILD_CURL_BASED_STREAM OFF CACHE BOOL "" FORCE)
set(CMAKE_C_FLAGS_RELEASE "-DNDEBUG" CACHE STRING "" FORCE)
set(CMAKE_CXX_FLAGS_RELEASE "-DNDEBUG" CACHE STRING "" FORCE)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

# Debian's static zstd cannot go into a shared module, so both names stand for the shared one.
foreach(name zstd::libzstd_static zstd::libzstd_shared)
  if(NOT TARGET ${name})
    add_library(${name} INTERFACE IMPORTED GLOBAL)
    set_property(TARGET ${name} PROPERTY INTERFACE_LINK_LIBRARIES zstd)
  endif()
endforeach()
