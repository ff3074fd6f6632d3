tools_common_sources = files('options.c', 'program.c', 'report.c')
tools_buffer_sources = files('buffer.c')

# The shared library hides its error texts, units and file readers, so the tools link their own.
tools_include = [include_directories('..'), internal_include]
tools_common = declare_dependency(
  link_with: static_library(
    'tools-common',
    tools_common_sources,
    files_sources,
    '../../ctrl/settings/quantity.c',
    '../../ctrl/settings/spelling.c',
    '../../dataplane/base/error.c',
    include_directories: tools_include,
    dependencies: jansson,
  ),
  include_directories: tools_include,
  dependencies: [jansson, libm],
)
